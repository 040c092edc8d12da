"""Drives the dashboard in headless Chromium, from a page that holds it in a frame."""

import json
import os
import re
import subprocess
from string import Template
from urllib.parse import unquote

# Steps have `frame` and its `page`, and these functions.
PROBE = Template("""<meta charset="utf-8">
<iframe style="width: ${width}px; height: 800px; border: 0" src="$address"></iframe>
<script>
onload = async () => {
  const frame = frames[0];
  const page = frame.document;
  const found = {};
  const all = (selector) => [...page.querySelectorAll(selector)];
  const texts = (selector) => all(selector).map((node) => node.textContent.trim().replace(/\\s+/g, " "));

  // Clicks, and lets the page answer.
  async function follow(selector) {
    page.querySelector(selector).click();
    await new Promise((done) => setTimeout(done, 50));
  }

  // Types into the filter, and returns the ids of all that match.
  async function filter(text) {
    page.getElementById("filter").value = text;
    page.getElementById("filter").dispatchEvent(new Event("input"));
    while (!page.getElementById("more").hidden) page.getElementById("more").click();
    return texts("#table a");
  }

  try {
    $steps
  } catch (error) {
    found.error = error.stack;
  }
  document.body.textContent = "FOUND" + encodeURIComponent(JSON.stringify(found));
};
</script>
""")
HEADLESS = ["--headless", "--disable-gpu", "--no-first-run", "--virtual-time-budget=20000"]
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def in_chromium(project, address, steps, *flags, width=1280):
    """Opens a file of a project, runs some steps in JavaScript, and returns what they put into `found`."""
    probe = project.write("probe.html", PROBE.substitute(width=width, address=address, steps=steps))
    command = ["chromium", *HEADLESS, *OFFLINE, *flags, f"--user-data-dir={project.temporary}/browser"]
    if os.geteuid() == 0:  # Chromium refuses to start as root with its sandbox.
        command.append("--no-sandbox")
    command += ["--allow-file-access-from-files", "--dump-dom", probe.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    found = json.loads(unquote(re.search(r"<body>FOUND([^<\s]+)", dom)[1]))
    assert "error" not in found, found["error"]
    return found
