"""Record the schemas that Pydantic writes for some models, for the tests of internal/text/grammar.

python scripts/pydantic_schemas.py  # needs pydantic[email]
"""

import datetime
import decimal
import enum
import ipaddress
import json
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import UUID4, BaseModel, ConfigDict, EmailStr, Field, HttpUrl, TypeAdapter

OUTPUT = Path(__file__).resolve().parent.parent / "internal" / "text" / "grammar" / "testdata" / "pydantic.json"

Word = Annotated[str, Field(min_length=1, max_length=12)]


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "green"
    BLUE = "blue"


class Person(BaseModel):
    name: str
    age: int
    nickname: str | None = None


class Address(BaseModel):
    model_config = ConfigDict(extra="forbid")
    city: Word
    postcode: str = Field(pattern=r"^\d{5}(-\d{4})?$")
    country: Literal["Éire", "日本", "Côte d'Ivoire"]


class Company(BaseModel):
    name: Word
    offices: list[Address] = Field(min_length=1, max_length=2)
    owner: Person | None


class Tree(BaseModel):
    label: Word
    children: list["Tree"] = Field(default=[], max_length=2)


class Link(BaseModel):
    value: int = Field(ge=0, lt=100)
    next: "Link | None"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[Word] = Field(max_length=3)


class Owner(BaseModel):
    pet: Cat | Dog = Field(discriminator="kind")


class Sum(BaseModel):
    left: "Sum | Product | int"
    plus: int


class Product(BaseModel):
    left: "Sum | Product | int"
    times: int


class Event(BaseModel):
    day: datetime.date
    starts: datetime.datetime
    lasts: datetime.timedelta


class Account(BaseModel):
    id: uuid.UUID
    session: UUID4
    email: EmailStr


class Host(BaseModel):
    v4: ipaddress.IPv4Address
    v6: ipaddress.IPv6Address
    port: int = Field(gt=0, le=65535)


class Bookmark(BaseModel):
    url: HttpUrl
    stars: Literal[1, 2, 3]


class Reading(BaseModel):
    confidence: float = Field(gt=0, lt=1)
    celsius: float = Field(ge=-273.15, le=1000.5)
    minutes: int = Field(ge=0, le=600, multiple_of=15)


class Price(BaseModel):
    amount: decimal.Decimal = Field(max_digits=6, decimal_places=2)
    currency: str = Field(pattern="^[A-Z]{3}$")


class Options(BaseModel):
    verbose: bool = False
    colour: Colour = Colour.RED
    retries: int = 3
    quoted: Word | None = Field(default=None, alias='say "é"')


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    id: int


class Call(BaseModel):
    tool: Literal["search"]
    arguments: dict[str, Any]


TYPES: dict[str, Any] = {
    **{model.__name__: model for model in (Person, Address, Company, Tree, Link, Owner, Sum, Event, Account)},
    **{model.__name__: model for model in (Host, Bookmark, Reading, Price, Options, Open, Call, Colour)},
    "tuple": tuple[Word, float, bool],
    "dict": dict[str, int],
    "dict by enum": dict[Colour, bool],
    "dict by pattern": dict[Annotated[str, Field(pattern="^[a-z]{1,8}$")], float],
    "matrix": Annotated[list[tuple[int, int]], Field(min_length=2, max_length=3)],
    "union": int | bool | Word | None,
    "long string": Annotated[str, Field(min_length=30, max_length=60)],
    "slug": Annotated[str, Field(pattern=r"^[a-z]+(-[a-z]+)*$", min_length=5, max_length=20)],
}

if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(TypeAdapter(kind).json_schema())}" for name, kind in TYPES.items())
    OUTPUT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
