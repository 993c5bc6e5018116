"""Calls a server from pages of other origins, and prints what each reads. Arguments: URL, the browser, the pages."""

import sys

from playwright.sync_api import sync_playwright

url, browser, *pages = sys.argv[1:]
CALL = """url => fetch(url + "/v1/completions", {
    method: "POST",
    headers: {"Authorization": "Bearer k", "Content-Type": "application/json", "X-Request-Id": "trace-7"},
    body: JSON.stringify({prompt: "a"}),
}).then(async r => `${(await r.json()).object} ${r.headers.get("X-Request-Id")}`, () => "blocked")"""

with sync_playwright() as playwright:
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    page = playwright.chromium.launch(executable_path=browser, args=quiet).new_page()
    for address in pages:
        page.goto(address)
        print(page.evaluate(CALL, url))
