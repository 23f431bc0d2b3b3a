"""Makes one call with a provider's own SDK, set up by the environment alone: call.py SDK CALL…

It prints each reply's text, and stops at the first failure.
"""

import functools
import json
import os
import sys

PROMPT = [{"role": "user", "content": "hi"}]


def bedrock(kind):
    import boto3

    client = boto3.client("bedrock-runtime")
    if kind == "embed":
        reply = client.invoke_model(
            modelId="amazon.titan-embed-text-v2:0", body=json.dumps({"inputText": "hi"})
        )
        return json.load(reply["body"])["embedding"]
    if kind.startswith("invoke"):
        body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 2000, "messages": PROMPT}
        asked = {"modelId": "us.anthropic.claude-haiku-4-5-20251001-v1:0", "body": json.dumps(body)}
        if kind == "invoke":
            return json.load(client.invoke_model(**asked)["body"])["content"][0]["text"]
        events = (
            json.loads(one["chunk"]["bytes"])
            for one in client.invoke_model_with_response_stream(**asked)["body"]
        )
        return "".join(event.get("delta", {}).get("text", "") for event in events)
    asked = {"modelId": "amazon.nova-pro-v1:0", "messages": [{"role": "user", "content": [{"text": "hi"}]}]}
    asked["inferenceConfig"] = {"maxTokens": 2000}
    if kind == "plain":
        return client.converse(**asked)["output"]["message"]["content"][0]["text"]
    events = client.converse_stream(**asked)["stream"]
    return "".join(
        event["contentBlockDelta"]["delta"]["text"] for event in events if "contentBlockDelta" in event
    )


@functools.cache  # Each client for Vertex starts gcloud, if the host has that.
def google_client(vertexai):
    from google import genai

    return genai.Client(vertexai=vertexai)


def google(kind, vertexai=False):
    models = google_client(vertexai).models
    if kind == "embed":
        return models.embed_content(model="gemini-embedding-001", contents="hi").embeddings[0].values
    asked = {"model": "gemini-2.5-flash", "contents": "hi", "config": {"max_output_tokens": 2000}}
    if kind == "plain":
        return models.generate_content(**asked).text
    return "".join(chunk.text or "" for chunk in models.generate_content_stream(**asked))


def compatible(kind, client, model="gpt-5-mini"):
    if kind == "embed":
        return client.embeddings.create(model="text-embedding-3-small", input="hi").data[0].embedding[:1]
    if kind == "responses":
        return client.responses.create(model=model, input="hi", max_output_tokens=2000).output_text
    asked = {"model": model, "messages": PROMPT, "max_completion_tokens": 2000}
    if kind == "plain":
        return client.chat.completions.create(**asked).choices[0].message.content
    chunks = client.chat.completions.create(**asked, stream=True)
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)


def call(sdk, kind):
    if sdk == "bedrock":
        return bedrock(kind)
    if sdk in {"gemini", "vertex"}:
        return google(kind, sdk == "vertex")
    import openai

    if sdk == "openrouter":  # As OpenRouter's own guide has it.
        client = openai.OpenAI(
            base_url=os.environ["OPENROUTER_BASE_URL"], api_key=os.environ["OPENROUTER_API_KEY"]
        )
        return compatible(kind, client, "openai/gpt-5-mini")
    return compatible(
        kind, openai.AzureOpenAI(api_version="2025-04-01-preview") if sdk == "azure" else openai.OpenAI()
    )


for asked_for in sys.argv[2:]:
    print(call(sys.argv[1], asked_for), flush=True)
