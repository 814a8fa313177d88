"""Running `herma export trajectories`, and batch samples to give it."""

import json


def export(herma, *options, format="openai", **more):
    """Its lines, and what it reported."""
    done = herma.run("export", "trajectories", "--format", format, *options, **more)
    return [json.loads(line) for line in done.stdout.split("\n")[:-1]], done.stderr


def schema(name, **properties):
    parameters = {"type": "object", "properties": {key: {"type": kind} for key, kind in properties.items()}}
    return {"type": "function", "function": {"name": name, "description": f"Use {name}.", "parameters": parameters}}


def step(number, output, name="shell", **arguments):
    function = {"name": name, "arguments": json.dumps(arguments, separators=(",", ":"))}
    call = {"id": f"c{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "content": output, "tool_call_id": f"c{number}"},
    ]


def sample(id, answer="Done.", steps=(), task="Do it.", **fields):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": task}, *steps]
    about = {"id": id, "sample": 0, "model": "local/m", "timestamp": "2026-05-04T09:12:00Z", "completed": True}
    messages.append({"role": "assistant", "content": answer})
    return about | {"reward": None, "messages": messages, "tools": [schema("shell", command="string")]} | fields


def results(folder, *samples):
    path = folder / "results.jsonl"
    path.write_text("".join(json.dumps(each) + "\n" for each in samples))
    return path
