// One streamed call through an official SDK, configured only by the environment.
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";

const messages = [{ role: "user", content: "hi" }];
const print = (text) => process.stdout.write(text ?? "");

const calls = {
  async messages() {
    const stream = new Anthropic().messages.stream({ model: "claude-haiku-4-5", max_tokens: 64000, messages });
    await stream.on("text", print).finalMessage();
  },
  async chat() {
    const stream = await new OpenAI().chat.completions.create({ model: "gpt-5", messages, stream: true });
    for await (const chunk of stream) print(chunk.choices[0].delta.content);
  },
  async responses() {
    const stream = await new OpenAI().responses.create({ model: "gpt-5", input: "hi", stream: true });
    for await (const event of stream) print(event.delta);
  },
};

await calls[process.argv[2]]();
