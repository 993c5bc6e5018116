"""Uses the web page in a browser. Arguments: URL, key, the browser, and a folder for screenshots."""

import json
import re
import sys
from typing import Any

from playwright.sync_api import expect, sync_playwright

url, key, browser, folder = sys.argv[1:]
MARKUP = "<img src=x onerror=alert(1)> <b>bold</b> &amp; " + "long" * 60
extra: dict[str, Any] = {}  # steers the tiny model, by fields that the page does not offer
sent: list[Any] = []


def steer(route: Any) -> None:
    sent.append(route.request.post_data_json)
    route.continue_(post_data=json.dumps(sent[-1] | extra))


with sync_playwright() as playwright:
    expect.set_options(timeout=60_000)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    page: Any = playwright.chromium.launch(executable_path=browser, args=quiet).new_page()
    errors, messages, addresses = [], [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: messages.append(message.text))
    page.on("request", lambda request: addresses.append(request.url))
    page.route("**/completions", steer)
    page.goto(url)
    answer, note = page.locator(".assistant .text").last, page.locator(".assistant .note").last

    def say(text: str) -> None:
        page.get_by_label("Message").fill(text)
        page.keyboard.press("Enter")

    expect(page.locator("#health")).to_have_text("ready")
    say("hello")
    expect(note).to_contain_text("needs its API key")
    expect(page.get_by_label("Message")).to_have_value("hello")
    page.get_by_label("API key").fill(key)
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Max tokens").fill("12")
    expect(page.locator("#model")).to_have_text("tiny")

    extra = {"max_tokens": 4000, "ignore_eos": True}
    say("go on and on")
    expect(answer).not_to_be_empty()
    expect(page.locator("figure", has_text="Batch")).to_contain_text("running 1")
    page.get_by_role("button", name="Stop").click()
    expect(note).to_have_text("Stopped")
    page.get_by_role("button", name="Clear").click()

    extra = {"ignore_eos": True}
    say("hello")
    expect(note).to_contain_text("12 tokens")
    first = answer.text_content()
    say("again")
    expect(page.locator(".note", has_text="12 tokens")).to_have_count(2)
    assert [message["content"] for message in sent[-1]["messages"]] == ["hello", first, "again"], sent[-1]

    chunk = {"choices": [{"delta": {"reasoning_content": MARKUP, "content": "So."}}], "usage": {"completion_tokens": 2}}
    events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
    page.route("**/completions", lambda route: route.fulfill(body=events), times=1)  # the tiny model does not reason
    say("why?")
    expect(note).to_contain_text(re.compile("^2 tokens"))
    expect(page.locator(".reasoning").last).to_have_text(MARKUP)
    expect(answer).to_have_text("So.")

    extra = {"echo": True, "max_tokens": 0}
    page.get_by_label("Mode").select_option("text")
    say(MARKUP)
    expect(answer).to_have_text(MARKUP)
    assert page.locator("#turns img, #turns b").count() == 0
    expect(page.locator("figure", has_text="Between tokens")).to_contain_text(re.compile(r"mean \d"))

    for width, height in (1280, 800), (360, 740):
        for scheme in "light", "dark":
            page.set_viewport_size({"width": width, "height": height})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("[document.documentElement, scroller].every(e => e.scrollWidth <= e.clientWidth)")
            page.screenshot(path=f"{folder}/{width}-{scheme}.png", full_page=True)
    assert not errors and all("401" in message for message in messages), (errors, messages)
    assert all(address.startswith(url) for address in addresses), addresses
