"""An agent on Pydantic AI, through the Responses API. It asks for the answer through a tool of its own."""

import asyncio

from pydantic_ai import Agent, UsageLimits
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from tides import KEY, MAX_TOKENS, MAX_TURNS, MODEL, QUESTION, TOOLS, URL, Answer, report


async def main() -> None:
    agent = Agent(
        OpenAIResponsesModel(MODEL, provider=OpenAIProvider(base_url=f"{URL}/v1", api_key=KEY)),
        model_settings={"temperature": 0, "max_tokens": MAX_TOKENS},
        tools=list(TOOLS.values()),
        output_type=Answer,
    )
    async with agent.run_stream(QUESTION, usage_limits=UsageLimits(request_limit=MAX_TURNS)) as run:
        report(await run.get_output())


asyncio.run(main())
