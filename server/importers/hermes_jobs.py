"""The jobs of Hermes Agent, as arguments for `cron_import`."""

import hashlib
import json
import shlex
from functools import cache
from pathlib import Path
from typing import Any

from herma import HermaError
from herma.server.config import read_text

FILE = "cron/jobs.json"
_LEFT_OUT = ("model", "context_from", "enabled_toolsets")


def read_jobs(folder: Path) -> list[Any]:
    path = folder / FILE
    try:
        stored = json.loads(read_text(path).strip() or "[]", strict=False)
        return list(stored["jobs"] if isinstance(stored, dict) else stored)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise HermaError(f"{path} is not a list of jobs ({error}), so none was imported.") from error


def translate(job: Any, folder: Path) -> tuple[dict[str, Any], list[str]]:
    """The arguments, and what the job loses on the way."""
    try:
        skills, targets = _names(job.get("skills") or job.get("skill")), _names(job.get("deliver"))
        work = _work(job, folder, has_skills=bool(skills)) | {"when": _when(job["schedule"]), "timezone": _zone(folder)}
        settings = {
            "name": str(job.get("name") or "")[:100],
            "deliver": _target(targets[0], job.get("origin") or {}) if targets else "",
            "folder": str(job.get("workdir") or ""),
            "skills": skills if "prompt" in work else [],
        }
        lost = [key for key in _LEFT_OUT if job.get(key)]
        if job["schedule"]["kind"] != "once" and (job.get("repeat") or {}).get("times"):
            lost.append("repeat")
    except (KeyError, TypeError, AttributeError) as error:
        raise HermaError(f"It is not a job that Herma can read ({error!r}).") from error
    remarks = [f"Its `{key}` was left out." for key in lost]
    remarks += [f"A job has one target, so {target} was left out." for target in targets[1:]]
    if "prompt" in work and job.get("script"):
        remarks.append("To run its script, it needs `herma cron edit ID --backend local --allow all`.")
    digest = hashlib.sha256(ascii(job.get("id") or job).encode()).hexdigest()
    return {"id": f"j{digest[:10]}", "work": work, "settings": settings}, remarks


def _names(value: Any) -> list[str]:
    """Hermes takes a list, or text with commas."""
    names = value if isinstance(value, list) else str(value or "").split(",")
    return [str(name).strip() for name in names if name]


@cache
def _zone(folder: Path) -> str:
    import yaml

    try:
        return str((yaml.safe_load(read_text(path := folder / "config.yaml")) or {}).get("timezone") or "")
    except (yaml.YAMLError, ValueError, AttributeError) as error:
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise HermaError(f"Its time zone is unknown: {path} is damaged{line}. Mend it and import again.") from error


def _when(schedule: dict[str, Any]) -> str:
    if schedule["kind"] == "interval":
        return f"every {schedule['minutes']} minutes"
    if schedule["kind"] == "cron":
        fields = schedule["expr"].split()
        return " ".join(fields[5:] + fields[:5])  # its sixth field is the second, which Herma puts first
    return str(schedule["run_at"])


def _work(job: dict[str, Any], folder: Path, *, has_skills: bool) -> dict[str, str]:
    prompt = (job.get("prompt") or "").strip()
    if not job.get("script"):
        if not (prompt or has_skills):
            raise HermaError("It has no prompt, skill or script.")
        return {"prompt": prompt or "Do what the skills say."}
    script = folder.absolute() / "scripts" / Path(job["script"]).expanduser()
    program = "bash" if script.suffix.lower() in (".sh", ".bash") else "python3"
    command = f"cd {shlex.quote(str(script.parent))} && {program} {shlex.quote(str(script))}"
    if job.get("no_agent"):
        return {"command": command, "backend": "local"}  # where its script lies
    return {"prompt": f"First run `{command}`.\n{prompt}"}


def _target(wanted: str, origin: dict[str, Any]) -> str:
    if origin and wanted in ("origin", origin.get("platform")):
        return ":".join(str(origin[key]) for key in ("platform", "chat_id", "thread_id") if origin.get(key))
    return "" if wanted in ("local", "origin") else wanted
