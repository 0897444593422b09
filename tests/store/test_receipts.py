import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import python
from trueup import ConfigError, CorruptRecord, HTTPTransport
from trueup.store.receipts import Claim, Receipts


@pytest.fixture
def receipts(tmp_path):
    return Receipts.local(tmp_path)


def test_one_of_many_gets_the_claim_and_the_rest_get_its_outcome(receipts):
    with ThreadPoolExecutor(8) as pool:
        tries = list(pool.map(lambda _: receipts.claim("mail", {}), range(8)))
    [claim] = [found for found in tries if isinstance(found, Claim)]
    with claim:
        assert receipts.get("mail").is_running
        with pytest.raises(ConfigError, match="still running"):
            receipts.resolve("mail", "retry", "impatient")
        claim.done({"id": 7})
    assert receipts.claim("mail", {}).outcome == {"id": 7}


def test_a_claim_whose_process_died_waits_for_a_decision(receipts, tmp_path):
    program = "from trueup.store.receipts import *; Receipts.local().claim('mail', {}); os._exit(9)"
    assert python("-c", program, cwd=tmp_path).returncode == 9
    standing = receipts.claim("mail", {}, after_failure=True)
    assert (standing.state, standing.is_running) == ("claimed", False)
    receipts.resolve("mail", "retry", "it never left")
    with receipts.claim("mail", {}) as claim:
        claim.done()
    states = [entry["state"] for entry in receipts.get("mail").history]
    assert states == ["claimed", "open", "claimed", "done"]
    with pytest.raises(ConfigError, match="needs no decision"):
        receipts.resolve("mail", "retry", "again")


def test_a_damaged_receipt_never_lets_the_work_run_again(receipts, tmp_path):
    receipts.claim("mail", {})
    next(tmp_path.rglob("*.json")).write_text("{")
    with pytest.raises(CorruptRecord):
        receipts.claim("mail", {})


def test_receipts_hold_no_credential_and_git_ignores_them(receipts, tmp_path):
    HTTPTransport(api_key=(key := "sk-receipt-0123456789"))
    with receipts.claim("mail", {"to": key}) as claim:
        claim.done(f"sent with {key}")
    assert (receipts.get("mail").outcome, receipts.get("mail").withheld) == (None, True)
    assert key not in next(tmp_path.rglob("*.json")).read_text()
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert subprocess.check_output(["git", "status", "--short"], cwd=tmp_path) == b""
