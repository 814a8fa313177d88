from support.model import fails


def test_a_new_home_is_healthy_and_says_what_is_next(fresh):
    report = fresh.run("doctor").stdout
    assert "journal mode wal" in report
    assert "herma model" in report
    assert "herma connect" in report


def test_a_model_is_checked_without_spending_tokens(herma, model):
    model.pages["/v1/models"] = {"data": [{"id": "scripted"}]}
    assert "local/scripted can be reached" in herma.run("doctor").stdout
    model.pages["/v1/models"] = fails(401, "Incorrect API key")
    done = herma.run("doctor", check=False)
    assert done.returncode == 1
    assert "key" in next(line for line in done.stdout.splitlines() if line.startswith("FAIL"))
    assert model.requests == []


def test_a_key_that_the_daemon_will_not_get_is_named(herma, model):
    herma.use_model(model, top='fallback_models = ["groq/big"]')
    done = herma.run("doctor", check=False, env={"GROQ_API_KEY": "made-up", "HTTPS_PROXY": model.origin})
    assert "printenv GROQ_API_KEY | herma config set providers.groq.api_key" in done.stdout


def test_a_bad_config_and_an_open_secrets_file_fail(fresh):
    fresh.configure("modle = 1")
    assert "Did you mean `model`?" in fresh.run("doctor", check=False).stdout
    fresh.configure("")
    (fresh.home / "secrets.toml").touch()
    (fresh.home / "secrets.toml").chmod(0o644)
    assert "chmod 600" in fresh.run("doctor", check=False).stdout


def test_damage_is_found_and_stops_all_writing(fresh):
    fresh.call("shell", command="seq 1500")
    fresh.run("stop")
    ((page,),) = fresh.rows("SELECT rootpage FROM sqlite_master WHERE name = 'entries'")
    with (fresh.home / "herma.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    assert "is damaged" in fresh.run("doctor", check=False).stdout
    assert "stopped writing" in fresh.fail("token", "create", "any")
    assert not fresh.status()["healthy"]
