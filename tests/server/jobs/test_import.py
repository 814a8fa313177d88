"""The jobs that `herma import hermes` brings."""

import json

from support.herma import wait_until


def test_jobs_come_in_paused_and_once_and_a_bad_one_stops_no_other(fresh):
    home = fresh.user_home / ".hermes"
    for name in ("cron", "scripts"):
        (home / name).mkdir(parents=True)
    (home / "scripts/disk.sh").write_text("echo 93% full")
    weekdays, hours = {"kind": "cron", "expr": "0 9 * * 1-5 30"}, {"kind": "interval", "minutes": 120}
    chat = {"deliver": "origin", "origin": {"platform": "telegram", "chat_id": 12, "thread_id": 3}}
    jobs = [
        {"id": "a", "name": "tls", "prompt": "Check TLS.", "skills": ["fix-tls"], "schedule": weekdays, **chat},
        {"id": "b", "name": "disk", "script": "disk.sh", "no_agent": True, "schedule": hours, "deliver": "slack:C1"},
        {"id": "c", "name": "past", "prompt": "Renew.", "schedule": {"kind": "once", "run_at": "2020-01-01T09:00:00Z"}},
        {"id": "d", "name": "odd", "prompt": "No schedule."},
        "nonsense",
        {
            "id": "e",
            "name": "two",
            "prompt": "Hi",
            "schedule": hours,
            "deliver": "telegram:1,slack:C1",
            "workdir": "/gone",
        },
    ]
    (home / "cron/jobs.json").write_text(json.dumps({"jobs": jobs}))
    fresh.configure('[gateway.telegram]\ntoken = "123:abc"')

    (home / "config.yaml").write_text("timezone: Asia/Tokyo\nmodel:\n\tdefault: m\n")
    assert "config.yaml is damaged at line 3" in fresh.run("import", "hermes").stderr

    (home / "config.yaml").write_text("timezone: Asia/Tokyo\n")
    done = fresh.run("import", "hermes")
    assert "Imported 3 jobs, paused" in done.stdout and "[gateway.slack]" in done.stderr
    assert "slack:C1 was left out" in done.stderr and "no folder /gone" in done.stderr
    assert done.stderr.count("Skipped job") == 3
    assert fresh.rows("SELECT name, kind, deliver, skills, next FROM jobs ORDER BY name") == [
        ("disk", "command", "inbox", "[]", None),
        ("tls", "prompt", "telegram:12:3", '["fix-tls"]', None),
        ("two", "prompt", "telegram:1", "[]", None),
    ]
    fresh.call("cron_update", id="two", action="delete")
    assert "paused" not in fresh.run("import", "hermes").stdout and len(fresh.rows("SELECT 1 FROM jobs")) == 2
    assert fresh.call("cron_update", id="tls", action="resume")["next"][0].endswith("T09:00:30+09:00")
    fresh.run("cron", "run", "disk")
    wait_until(lambda: fresh.rows("SELECT result FROM runs") == [("93% full",)])
