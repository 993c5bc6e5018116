"""An agent on LangChain, which asks for the answer through a tool of its own."""

from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from tides import KEY, MAX_TOKENS, MAX_TURNS, MODEL, QUESTION, TOOLS, URL, Answer, report

model = ChatOpenAI(base_url=f"{URL}/v1", api_key=KEY, model=MODEL, temperature=0, max_tokens=MAX_TOKENS)
agent = create_agent(model, tools=list(TOOLS.values()), response_format=Answer)
question = {"messages": [{"role": "user", "content": QUESTION}]}
answer = None
for mode, update in agent.stream(question, {"recursion_limit": 2 * MAX_TURNS}, stream_mode=["messages", "values"]):
    if mode == "values":
        answer = update.get("structured_response")
report(answer)
