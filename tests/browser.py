"""Drives the dashboard in headless Chromium, from a page that holds it in a frame."""

import json
import os
import re
import subprocess
from urllib.parse import unquote

PROBE = """<meta charset="utf-8"><iframe style="width: %dpx; height: 800px; border: 0" src="%s"></iframe>
<script>
onload = async () => {
  const frame = frames[0], page = frame.document, found = {};
  const all = (selector) => [...page.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((each) => each.textContent.trim().replace(/\\s+/g, " "));
  const settled = () => new Promise((done) => setTimeout(done, 50));
  const follow = (selector) => (page.querySelector(selector).click(), settled());
  async function filter(text) {
    page.getElementById("filter").value = text;
    page.getElementById("filter").dispatchEvent(new Event("input"));
    while (!page.getElementById("more").hidden) page.getElementById("more").click();
    return texts("#table a");
  }
  try { %s } catch (error) { found.error = error.stack; }
  document.body.textContent = "FOUND" + encodeURIComponent(JSON.stringify(found));
};
</script>
"""
OFFLINE = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")


def in_chromium(project, address, steps, *flags, width=1280):
    """Returns what some steps in JavaScript put into `found`."""
    probe = project.write("probe.html", PROBE % (width, address, steps))
    command = [
        *("chromium", "--headless", "--disable-gpu", "--no-first-run", *OFFLINE, *flags),
        *("--host-resolver-rules=MAP * ~NOTFOUND", "--allow-file-access-from-files", "--virtual-time-budget=20000"),
        f"--user-data-dir={project.temporary}/browser",
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    dom = subprocess.run([*command, "--dump-dom", probe.as_uri()], capture_output=True, text=True, timeout=120).stdout
    found = json.loads(unquote(re.search(r"<body>FOUND([^<\s]+)", dom)[1]))
    assert "error" not in found, found["error"]
    return found
