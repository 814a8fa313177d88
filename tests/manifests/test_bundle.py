"""The MCP bundle: packed, unpacked and started as a host does it."""

import json
import os
import sys

from mcp import Client, StdioServerParameters

from support.checkers import CHECKOUT, NODE, NODE_MODULES, SDK_1_PYTHON, TOOLS, require_tools, run
from support.herma import use


async def test_the_packed_bundle_runs(fresh, offline_env, tmp_path):
    require_tools()
    path = f"{fresh.env['PATH']}:{SDK_1_PYTHON.parent}"
    packing = offline_env | {"PATH": f"{NODE.parent}:{NODE_MODULES / '.bin'}:{path}"}
    bundle, folder = tmp_path / "herma.mcpb", tmp_path / "Application Support"
    run("sh", CHECKOUT / "manifests/mcpb/pack.sh", bundle, env=packing)
    run("mcpb", "unpack", bundle, folder, env=packing)

    start = json.loads((folder / "manifest.json").read_text())["server"]["mcp_config"]
    arguments = [argument.replace("${__dirname}", str(folder)) for argument in start["args"]]
    # uv fetches the dependencies, so it needs this machine's way to the package index.
    network = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "SSL_CERT_"))}
    network |= {name: value for name, value in os.environ.items() if name.lower().endswith("_proxy")}
    uv = {"PATH": path, "UV_CACHE_DIR": str(TOOLS / "uv"), "UV_PYTHON": sys.executable}
    env = fresh.env | network | uv
    run("uv", "sync", "--project", folder, env=env)

    server = StdioServerParameters(command=start["command"], args=arguments, env=env, cwd=fresh.project)
    async with Client(server) as host:
        assert "memory_search" in {tool.name for tool in (await host.list_tools()).tools}
        seen = await use(host, "shell", command='pwd; echo "${VIRTUAL_ENV-none}"; echo "$PATH"', backend="local")
    assert seen["output"].splitlines() == [str(fresh.project), "none", path]
