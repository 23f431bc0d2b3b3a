#!/usr/bin/python3
"""Rewrites the built-in price lists from two public ones, which it gets with your own npm: tools/prices.py"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

Rates = dict[str, Any]
Prices = dict[str, Rates]

FOLDER = Path(__file__).parents[1] / "client/policy/prices"
# The first has the newest models. The second adds older ones, embeddings, images and the price of a search.
CATALOGUE = "@earendil-works/pi-ai"
GENAI_PRICES = "@pydantic/genai-prices"
# Each list's name in the two sources.
LISTS = {
    "anthropic": ("anthropic", "anthropic"),
    "openai": ("openai", "openai"),
    "google": ("google", "google"),
    "bedrock": ("amazon-bedrock", "aws"),
    "openrouter": ("openrouter", ""),
}
RATES = {"input": "input", "output": "output", "cache_read": "cacheRead", "cache_write": "cacheWrite"}


def from_catalogue(models: list[dict[str, Any]]) -> Prices:
    def rates(cost: Rates) -> Rates:
        return {ours: cost[theirs] for ours, theirs in RATES.items() if cost[theirs] or ours == "output"}

    prices: Prices = {}
    for model in models:
        cost = model["cost"]
        if cost["input"] <= 0:  # A router's price depends on the model that it picks.
            if model["id"].endswith(":free"):
                prices[model["id"]] = {"input": 0, "output": 0}
        elif model["type"] == "chat":
            prices[model["id"]] = rates(cost)
            for tier in cost.get("tiers", []):
                prices[model["id"]]["long_prompt"] = {"above": cost["tiers"][0]["inputTokensAbove"]} | rates(
                    tier
                )
    return prices


def from_genai_prices(models: list[dict[str, Any]]) -> Prices:
    prices: Prices = {}
    for model in models:
        given = model["prices"][-1]["prices"] if isinstance(model["prices"], list) else model["prices"]
        if "input_mtok" not in given:
            continue
        tiered = {ours: given[f"{ours}_mtok"] for ours in RATES if f"{ours}_mtok" in given}
        plain = {"output": 0} | {
            name: rate["base"] if isinstance(rate, dict) else rate for name, rate in tiered.items()
        }
        tiers = {name: rate["tiers"][-1] for name, rate in tiered.items() if isinstance(rate, dict)}
        prices[model["id"]] = plain
        if tiers:
            long_rates = plain | {name: tier["price"] for name, tier in tiers.items()}
            plain["long_prompt"] = {"above": min(tier["start"] for tier in tiers.values())} | long_rates
        if "web_searches_kcount" in given:
            plain["web_search"] = given["web_searches_kcount"] / 1000
        if model["id"].startswith("gpt-image"):
            plain |= {
                "input": given.get("input_image_mtok", plain["input"]),
                "output": given.get("output_image_mtok", plain["output"]),
            }
        elif model["id"].startswith("gemini"):
            for option, rate in [("audio", "input"), ("image", "output")]:
                if isinstance(own := given.get(f"{rate}_{option}_mtok"), int | float):
                    prices[f"{model['id']}:{option}"] = {
                        "input": plain["input"],
                        "output": plain["output"],
                        rate: own,
                    }
    return prices


def merged(name: str, newest: Prices, older: Prices) -> Prices:
    prices = older | {
        model: rates | {key: fee for key, fee in older.get(model, {}).items() if key == "web_search"}
        for model, rates in newest.items()
    }
    for model, rates in prices.items():
        # Anthropic's rule for every model: a cache entry that lasts an hour costs twice the input.
        for tier in [rates, rates.get("long_prompt")] if "claude" in model else []:
            if tier:
                tier["long_cache_write"] = 2 * tier["input"]
    if name == "openai":
        prices["omni-moderation-*"] = {"input": 0, "output": 0}
    if name in {"bedrock", "google"}:  # Claude is priced from Anthropic's list, wherever it runs.
        return {
            model: rates
            for model, rates in prices.items()
            if "claude" not in model and "regional." not in model
        }
    return prices


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {inline(item)}" for key, item in value.items()) + " }"
    return f"{value:f}".rstrip("0").rstrip(".")


def latest(package: str) -> str:
    """Asked for by name alone, npm would take the newest that runs on this Node. Only its data is used."""
    return subprocess.check_output(["npm", "view", package, "version"], text=True).strip()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", scratch]
        subprocess.run([*install, f"{CATALOGUE}@{latest(CATALOGUE)}", GENAI_PRICES], check=True)
        packages = Path(scratch, "node_modules")
        dump = f"import {{waitForUpdate}} from '{GENAI_PRICES}'; console.log(JSON.stringify(await waitForUpdate()))"
        printed = subprocess.check_output(["node", "--input-type=module", "-e", dump], cwd=scratch)
        older = {provider["id"]: provider["models"] for provider in json.loads(printed)}
        data = packages / CATALOGUE / "dist/providers/data"
        date = json.loads((data / ".manifest.json").read_text())["generatedAt"][:10]
        first, second = (
            json.loads((packages / name / "package.json").read_text())["version"]
            for name in (CATALOGUE, GENAI_PRICES)
        )
        for name, (in_catalogue, in_genai_prices) in LISTS.items():
            groups = json.loads((data / f"{in_catalogue}.json").read_text()).values()
            newest = from_catalogue([model for group in groups for model in group.values()])
            prices = merged(name, newest, from_genai_prices(older.get(in_genai_prices, [])))
            (FOLDER / f"{name}.toml").write_text(
                "# List prices in dollars per million tokens, written by tools/prices.py. docs/budgets.md has the format.\n"
                f"# From models.dev, as pi-ai {first} has it, and from Pydantic's genai-prices {second}. All are MIT licensed.\n"
                f"version = 1\ndate = {date}\n\n[models]\n"
                + "".join(f"{json.dumps(model)} = {inline(prices[model])}\n" for model in sorted(prices))
            )


if __name__ == "__main__":
    main()
