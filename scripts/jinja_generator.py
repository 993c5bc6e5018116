"""Generate small Jinja templates from a seed, for jinja_answers.py.

Expressions are drawn by type, so that most templates render. One operand in forty has another type, to
compare what fails too.
"""

import random
import re
from typing import Any

VARIABLES: dict[str, Any] = {
    "s": " It's <b>é日本</b>, a-b_c\tßΣ 12 ",
    "t": "one two,three\n\nfour\r\n",
    "n": 7,
    "big": -(2**70) - 3,
    "f": 2.0,
    "ns_": [3, -1, 2, 3, 0],
    "ss": ["b", "A", "é", "a", ""],
    "d": {"z": 1, "a": [1.5, None, True], "items": {"type": "x"}, "B": 'q"\\\u2028'},
    "ms": [
        {"role": "user", "content": "Hi", "k": 2, "f": {"name": "b"}},
        {"role": "Assistant", "content": " yo\n", "k": 1, "f": {"name": "a"}},
        {"role": "user", "content": "", "k": 2, "f": {"name": "C"}, "extra": None},
    ],
    "x": "given",
}

# In a rule, «Y» is expanded by the rules of Y. The first list of each pair ends the recursion.
RULES: dict[str, tuple[str, str]] = {
    "text": (
        r"""s ¦ t ¦ '' ¦ 'a' ¦ ' ' ¦ ',' ¦ 'ab' "c" ¦ 'é' ¦ '本' ¦ "it's" ¦ '<&>' ¦ '\n' ¦ 'a\tb\x00\u00e9' ¦ 'ΟΔΟΣ ǆ İﬁ'
        ¦ '12' ¦ '-3.50' ¦ ' 0x1F ' ¦ '1_0' ¦ '1e3' ¦ '²٣' ¦ 'a b  c ' ¦ 'aXbXXc' ¦ 'Hello World' ¦ ms[0].role
        ¦ ms[-2]['content'] ¦ d.B ¦ 'see www.example.com, (http://a.org/b_(c)) or me@x.io.'
        ¦ 'a well-known tide-table--and an extraordinarily long word, <i>x</i> &amp; <!-- y --> z'""",
        """(«text» + «text») ¦ («any» ~ «any») ¦ («text» * «small») ¦ «text»[«slice»] ¦ «text»[«small»]
        ¦ («text» if «bool» else «text») ¦ («text» or «text») ¦ («any»|string) ¦ («any»|«stringer») ¦ («text»|«reformat»)
        ¦ «text».«recase»() ¦ «text».«strip»(«chars») ¦ «text».replace(«text», «text») ¦ «text».replace(«text», «text», «small»)
        ¦ «text».«justify»(«width») ¦ «text».«justify»(«width», '*') ¦ «text».zfill(«width») ¦ «text».expandtabs(«small»)
        ¦ «text».removeprefix(«text») ¦ «text».removesuffix(«text») ¦ «text».join(«texts») ¦ («list»|join(«text»))
        ¦ («list»|join) ¦ (ms|join(«text», attribute=«path»)) ¦ («texts»|«pick») ¦ («data»|tojson«json»)
        ¦ («data»|pprint) ¦ ('«percent»' % «number») ¦ ('«percent_text»|%s' % («any», «any»)) ¦ ('%(z)s %(B)r' % d)
        ¦ ('«percent_text»'|format(«any»)) ¦ '{:«spec»«int_verb»}'.format(«int») ¦ '{:«spec»«float_verb»}'.format(«number»)
        ¦ '{:«align»«width»}{!r}'.format(«text», «any») ¦ '{1}{{{0}}}{k!s:.3}'.format(«any», «any», k=«any»)
        ¦ '{0[z]}{0.a[0]:{1}}'.format(d, «width») ¦ («number»|filesizeformat(«bool»)) ¦ («dict»|urlencode) ¦ («dict»|xmlattr)
        ¦ «text».translate(''.maketrans('ab', 'éc', ' ')) ¦ («missing»|default(«text»)) ¦ («text»|d(«text», true))""",
    ),
    "stringer": ("upper ¦ lower ¦ title ¦ capitalize ¦ trim ¦ safe ¦ e ¦ forceescape ¦ striptags ¦ urlize", ""),
    "reformat": (
        """reverse ¦ urlencode ¦ indent ¦ indent(«small», «bool», «bool») ¦ indent('>', first=true) ¦ center(«width»)
        ¦ trim(«chars») ¦ truncate(«width», «bool», leeway=0) ¦ truncate(9, end='~') ¦ wordwrap(«width»)
        ¦ wordwrap(«width», «bool», '/', «bool») ¦ replace(«text», «any») ¦ urlize(«width», true, '_blank')""",
        "",
    ),
    "recase": ("upper ¦ lower ¦ title ¦ capitalize ¦ swapcase ¦ casefold", ""),
    "strip": ("strip ¦ lstrip ¦ rstrip", ""),
    "chars": (" ¦ «text» ¦ none", ""),
    "justify": ("ljust ¦ rjust ¦ center", ""),
    "pick": ("first ¦ last ¦ min ¦ max ¦ max(true)", ""),
    "json": (" ¦ (indent=«small») ¦ (true) ¦ (sort_keys=true) ¦ (separators=(',', ':')) ¦ (indent='\\t', sort_keys=1)", ""),
    "percent": ("%«flag»«flag»«count»«precision»«percent_verb»", ""),
    "percent_text": ("%s ¦ %r ¦ %a ¦ %-6s ¦ %8.3s ¦ %05s ¦ %%%s", ""),
    "percent_verb": ("d ¦ i ¦ f ¦ e ¦ g ¦ G ¦ x ¦ o ¦ s", ""),
    "flag": (" ¦ ¦ - ¦ + ¦ 0 ¦ #", ""),
    "spec": ("«align»«sign»«hash»«zero»«count»«comma»", ""),
    "align": (" ¦ ¦ < ¦ > ¦ ^ ¦ *^ ¦ é> ¦ 0=", ""),
    "sign": (" ¦ ¦ + ¦ -", ""),
    "hash": (" ¦ ¦ ¦ #", ""),
    "zero": (" ¦ ¦ 0", ""),
    "count": (" ¦ 1 ¦ 8 ¦ 13", ""),
    "comma": (" ¦ ¦ , ¦ _", ""),
    "precision": (" ¦ ¦ .0 ¦ .1 ¦ .3 ¦ .17", ""),
    "int_verb": (" ¦ d ¦ x ¦ X ¦ b ¦ o", ""),
    "float_verb": ("«precision» ¦ «precision»f ¦ «precision»e ¦ «precision»g ¦ «precision»%", ""),
    "small": ("0 ¦ 1 ¦ 2 ¦ 3 ¦ -1 ¦ -2", ""),
    "width": ("1 ¦ 4 ¦ 5 ¦ 8 ¦ 11 ¦ 20", ""),
    "slice": ("«bound»:«bound» ¦ «bound»:«bound» ¦ «bound»:«bound»:«small» ¦ ::-1", ""),
    "bound": (" ¦ «small» ¦ «small» ¦ 9 ¦ -40 ¦ none", ""),
    "window": (" ¦ ¦ , «small» ¦ , «small», «small» ¦ , 1, 50 ¦ , 50", ""),
    "path": ("'role' ¦ 'k' ¦ 'f.name' ¦ 'content' ¦ 'role.0' ¦ 'extra'", ""),
    "int": (
        "(«small») ¦ (n) ¦ (big) ¦ (1_250) ¦ (0x10) ¦ (9223372036854775807) ¦ (ms.0.k) ¦ (ns_[1]) ¦ (true)",
        """(«int» «arithmetic» «int») ¦ («int» «arithmetic» «int» «arithmetic» «int») ¦ («int» ** «width») ¦ (-«int»)
        ¦ («int»|abs) ¦ («list»|length) ¦ («text»|count) ¦ («text»|int) ¦ («text»|int(-1, 16)) ¦ («float»|int)
        ¦ «text».«search»(«text»«window») ¦ («ints»|sum) ¦ («ints»|«pick») ¦ «list».count(«any») ¦ «ints».index(«small»)
        ¦ («text»|wordcount) ¦ (ms|sum('k', «int»)) ¦ («int»|round(«small»)) ¦ «int».bit_length() ¦ («int» and «int»)""",
    ),
    "arithmetic": ("+ ¦ - ¦ * ¦ // ¦ %", ""),
    "search": ("find ¦ rfind ¦ count ¦ find ¦ index", ""),
    "float": (
        "(f) ¦ (0.1) ¦ (2.5) ¦ (-0.0) ¦ (1e16) ¦ (1.5e-5) ¦ (1234567.891) ¦ (-2.675) ¦ (d.a[0])",
        """(«number» / «number») ¦ («float» «arithmetic» «number») ¦ («float» ** «small») ¦ (n ** «float»|abs|round(2) % 9)
        ¦ («number»|float) ¦ («text»|float) ¦ («float»|round) ¦ («float»|round(«small»)) ¦ («float»|abs)
        ¦ («number»|round(«small», 'ceil')) ¦ («number»|round(method='floor'))""",
    ),
    "number": ("«int» ¦ «float»", ""),
    "bool": (
        "true ¦ false ¦ False",
        """(not «any») ¦ («bool» and «bool» or «bool») ¦ («any» == «any») ¦ («any» != «any») ¦ («number» «order» «number»)
        ¦ («int» «order» «number» «order» «int») ¦ («text» «order» «text») ¦ («ints» «order» «ints») ¦ («text» in «text»)
        ¦ («any» in «list») ¦ («text» not in «dict») ¦ («any» is «test») ¦ («any» is not «test») ¦ («int» is «int_test»)
        ¦ («int» is divisibleby «int») ¦ («any» is in «list») ¦ («any» is sameas none) ¦ «text».«classify»()
        ¦ «text».startswith(«text»«window») ¦ «text».endswith((«text», «text»)«window») ¦ («dict».keys() «order» «dict».keys())""",
    ),
    "order": ("< ¦ <= ¦ > ¦ >= ¦ ==", ""),
    "test": (
        """defined ¦ undefined ¦ none ¦ string ¦ number ¦ integer ¦ float ¦ boolean ¦ true ¦ false ¦ mapping ¦ sequence
        ¦ iterable ¦ callable ¦ escaped ¦ lower ¦ upper""",
        "",
    ),
    "int_test": ("odd ¦ even ¦ gt(1) ¦ le 2 ¦ eq 3 ¦ ne(0) ¦ lessthan n", ""),
    "classify": (
        """isalnum ¦ isalpha ¦ isdigit ¦ isdecimal ¦ isnumeric ¦ isspace ¦ islower ¦ isupper ¦ istitle ¦ isascii
        ¦ isprintable ¦ isidentifier""",
        "",
    ),
    "ints": (
        "ns_ ¦ [] ¦ [1] ¦ [2, 1,] ¦ (1, 2) ¦ range(4) ¦ range(9, 0, -3)",
        """[«int», «int»] ¦ («ints»|list + «ints»|list) ¦ «ints»[«slice»] ¦ range(«small», «width») ¦ («ints»|«reorder»|list)
        ¦ («ints»|select('«int_name»')|list) ¦ («ints»|reject('>', «int»)|list) ¦ («texts»|map('length')|list)
        ¦ (ms|map(attribute='k')|list) ¦ («ints»|list * «small»)""",
    ),
    "int_name": ("odd ¦ even ¦ true", ""),
    "texts": (
        "ss ¦ ['x', 'X'] ¦ ('a',)",
        """[«text», «text»] ¦ «text».«split»() ¦ «text».«split»(«text») ¦ «text».«split»(«text», «small»)
        ¦ «text».«split»(maxsplit=«small») ¦ «text».splitlines(«bool») ¦ «text».partition(«text») ¦ «text».rpartition(«text»)
        ¦ («text»|list) ¦ «texts»[«slice»] ¦ («texts»|«reorder»|list) ¦ («list»|map('«map_name»')|list) ¦ («dict»|list)
        ¦ («texts»|map('replace', «text», new=«text»)|list) ¦ («texts»|select|list) ¦ (ms|map(attribute=«path», default='?')|list)""",
    ),
    "map_name": ("upper ¦ string ¦ trim ¦ title ¦ e", ""),
    "split": ("split ¦ rsplit", ""),
    "reorder": ("sort ¦ sort(true) ¦ sort(case_sensitive=true) ¦ reverse ¦ unique ¦ unique(true)", ""),
    "list": (
        "«ints» ¦ «texts» ¦ ms ¦ d.a",
        """«ints» ¦ «texts» ¦ [«any», «any»] ¦ («any», «any») ¦ «dict».items() ¦ «dict».keys() ¦ «dict».values()
        ¦ («dict»|items|list) ¦ («dict»|dictsort) ¦ («dict»|dictsort(true, reverse=true)) ¦ (ms|sort(attribute=«path»))
        ¦ (ms|sort(«bool», attribute='k,f.name')) ¦ (ms|groupby(«path»)) ¦ (ms|selectattr(«path»)|list)
        ¦ (ms|rejectattr(«path», 'equalto', «any»)|list) ¦ (ms|selectattr(«path», 'defined')|list)
        ¦ (ms|unique(attribute=«path»)|list) ¦ («list»|batch(«small»)|list) ¦ («list»|batch(3, «any»)|list)
        ¦ («list»|slice(«small»)|list) ¦ («list»|slice(3, «any»)|list) ¦ («list»|select('«test»')|list)""",
    ),
    "dict": (
        "d ¦ ms[0] ¦ ({}) ¦ ms[2].f",
        """({«text»: «data», 'k': «data»}) ¦ ({«number»: 1, 1: 2, («small», «text»): 3, none: 4}) ¦ dict(«dict», k=«data»)
        ¦ dict(b=«data», **«dict») ¦ dict(«dict».items()) ¦ «dict».copy() ¦ dict.fromkeys(«texts», «data») ¦ (ms|max(attribute=«path»))""",
    ),
    "missing": ("u ¦ d.u ¦ ns_[9] ¦ none.u ¦ d.pop ¦ s.u ¦ ([]|first) ¦ (n if not n)", ""),
    "data": ("«text» ¦ «number» ¦ «bool» ¦ none ¦ «dict» ¦ «texts» ¦ ms", ""),
    "any": ("«text» ¦ «text» ¦ «number» ¦ «bool» ¦ none ¦ «list» ¦ «dict» ¦ «missing» ¦ «name» ¦ «dict».get(«text», «data»)", ""),
    "name": ("x ¦ y ¦ z ¦ ns.v", ""),
    "target": ("x ¦ y ¦ z", ""),
    "value": ("«name» ¦ «small» ¦ 'v' ¦ «name» ~ '+' ¦ '<' ¦ «any»", ""),
    "condition": ("«name» ¦ not «name» ¦ «name» is defined ¦ n ¦ u ¦ «bool»", ""),
    "items": ("ns_ ¦ 'ab' ¦ [] ¦ u ¦ ms[2].f ¦ ss|select ¦ «list» ¦ ns_ if «target» != ns.v ¦ ss if «condition»", ""),
    "loop": (
        """index ¦ index0 ¦ revindex ¦ revindex0 ¦ first ¦ last ¦ length ¦ previtem ¦ nextitem ¦ depth ¦ cycle('a', 'b')
        ¦ changed(«name»)""",
        "",
    ),
    "in_loop": (
        """«body» ¦ «body»{{ loop.«loop» }} ¦ {% if loop.«loop» %}«body»{% endif %}«body»
        ¦ «body»{% if loop.«loop» %}{% break %}{% endif %}«body» ¦ {% if «condition» %}{% continue %}{% endif %}«body»""",
        "",
    ),
    "parameters": (" ¦ «target» ¦ x, y=«value» ¦ y=z, z=1", ""),
    "arguments": (" ¦ «value» ¦ «value» ¦ y=«value» ¦ *[«value»] ¦ «value», **{'y': 2}", ""),
    "special": (" ¦ ¦ {{ varargs }}{{ kwargs }}", ""),
    "body": ("«statement» ¦ «statement»«statement» ¦ «statement»«statement»«statement»", ""),
    "statement": (
        """{{ «name» }} ¦ [{{ x }}{{ y }}{{ z }}] ¦ {% set «target» = «value» %} ¦ {% set ns.v = «value» %} ¦ a ¦ {# c #}
        ¦ {% set «target», «target» = «value», «value» %} ¦ {% raw %} {{ r }} {% endraw %}""",
        """{% if «condition» %}«body»{% endif %} ¦ {% if «condition» %}«body»{% elif «condition» %}«body»{% else %}«body»{% endif %}
        ¦ {% for «target» in «items» %}«in_loop»{% endfor %} ¦ {% for «target» in «items» %}«in_loop»{% else %}«body»{% endfor %}
        ¦ {% for x, y in «dict».items() %}«in_loop»{% endfor %} ¦ {% with «target» = «value» %}«body»{% endwith %}
        ¦ {% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is sequence }}«in_loop»{% endfor %}
        ¦ {% set «target» %}«body»{% endset %} ¦ {% set «target» | upper %}«body»{% endset %}
        ¦ {% filter trim|replace('a', 'b') %}«body»{% endfilter %} ¦ {% generation %}«body»{% endgeneration %}
        ¦ {% macro m(«parameters») %}«body»«special»{% endmacro %}«statement»{{ m(«arguments») }}
        ¦ {% macro c() %}«statement»{{ caller(«arguments») }}{% endmacro %}{% call(«parameters») c() %}«body»«special»{% endcall %}
        ¦ {% autoescape true %}«body»{% endautoescape %} ¦ {% print «value», «value» %}""",
    ),
}
TYPES = ["text", "int", "float", "bool", "list", "dict", "missing"]
SPACES = ["", "", " ", "\n", "\n  ", " \n\t\n ", "\r\n"]


def alternatives(rule: str) -> list[str]:
    return [part.strip() for part in rule.split("¦")] if rule else []


def expand(rng: random.Random, symbol: str, depth: int) -> str:
    leaves, branches = (alternatives(rule) for rule in RULES[symbol])
    nests = bool(branches) and depth > 0 and rng.random() < 0.75
    rule = rng.choice(branches if nests else leaves)

    def operand(match: re.Match[str]) -> str:
        # A slice of a number fails, unless jinja2 can fold it into a constant. aloft's always fails.
        mistyped = match[1] in TYPES and not rule.startswith("[", match.end()) and rng.random() < 1 / 40
        return expand(rng, rng.choice(TYPES) if mistyped else match[1], depth - nests)

    return re.sub("«(.*?)»", operand, rule)


def add_whitespace(rng: random.Random, source: str) -> str:
    """Put spaces around the tags, and marks of whitespace control inside them."""
    source = re.sub(r"\{[{%#](?= )", lambda m: rng.choice(SPACES) + m[0] + rng.choice(["", "", "-", "+"]), source)
    source = re.sub(r"(?<= )[%#]\}", lambda m: rng.choice(["", "", "-", "+"]) + m[0] + rng.choice(SPACES), source)
    return re.sub(r"(?<= )\}\}", lambda m: rng.choice(["", "-"]) + m[0] + rng.choice(SPACES), source)


def mutate(rng: random.Random, source: str) -> str:
    """Drop, repeat or replace a token, which mostly leaves a mistake that both parsers must refuse."""
    tokens = re.findall(r"(?s)\w+|.", source)
    at = rng.randrange(len(tokens))
    tokens[at] = rng.choice(["", tokens[at] * 2, rng.choice(tokens), rng.choice(tokens)])
    return "".join(tokens)


def generate(rng: random.Random) -> str:
    if rng.random() < 0.15:
        return mutate(rng, generate(rng))
    if rng.random() < 0.7:
        return "{{ " + expand(rng, rng.choice(["text", "text", "text", *TYPES[1:6]]), rng.randint(1, 3)) + " }}"
    source = "{% set ns = namespace(v=0) %}" + expand(rng, "body", rng.randint(1, 2)) + "{{ x }}{{ ns.v }}"
    return add_whitespace(rng, source) if rng.random() < 0.4 else source
