// An agent on the Vercel AI SDK's default OpenAI provider, which uses the Responses API and refers to stored items.
// It has the task of tides.py. Arguments: the server's URL and the model's name.
import { createOpenAI } from "@ai-sdk/openai";
import { Output, stepCountIs, streamText, tool } from "ai";
import { z } from "zod";

const [url, model] = process.argv.slice(2);
const openai = createOpenAI({ baseURL: `${url}/v1`, apiKey: "unused" });
const result = streamText({
  model: openai(model),
  prompt: "When is high tide in Cork today?",
  tools: {
    high_tide: tool({
      description: "Get the time of today's high tide in a port.",
      inputSchema: z.object({ port: z.string() }),
      execute: ({ port }) => {
        console.log(`called high_tide(${port})`);
        return "High tide is at 14:35.";
      },
    }),
    exchange_rate: tool({
      description: "Get the price of a currency in euros.",
      inputSchema: z.object({ currency: z.string() }),
      execute: ({ currency }) => {
        console.log(`called exchange_rate(${currency})`);
        return "0.92";
      },
    }),
  },
  output: Output.object({ schema: z.object({ hour: z.int(), minute: z.int() }) }),
  temperature: 0,
  maxOutputTokens: 256,
  stopWhen: stepCountIs(4),
});
const answer = await result.output;
console.log(`answer ${answer.hour}:${answer.minute}`);
