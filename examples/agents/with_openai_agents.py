"""An agent on the OpenAI Agents SDK, which uses the Responses API. Here it continues each response by its id."""

import asyncio

import agents
import openai
from tides import KEY, MAX_TOKENS, MAX_TURNS, MODEL, QUESTION, TOOLS, URL, Answer, report


async def main() -> None:
    agents.set_tracing_disabled(True)  # traces would go to OpenAI
    agent = agents.Agent(
        name="tides",
        model=agents.OpenAIResponsesModel(MODEL, openai.AsyncOpenAI(base_url=f"{URL}/v1", api_key=KEY)),
        model_settings=agents.ModelSettings(temperature=0, max_tokens=MAX_TOKENS),
        tools=[agents.function_tool(tool) for tool in TOOLS.values()],
        output_type=Answer,
    )
    run = agents.Runner.run_streamed(agent, QUESTION, max_turns=MAX_TURNS, auto_previous_response_id=True)
    async for _ in run.stream_events():
        pass
    report(run.final_output)


asyncio.run(main())
