"""The report on a folder of recordings. Each output type stands in for a node."""

from __future__ import annotations

import os
from datetime import datetime

from trueup.errors import ConfigError, StoreError
from trueup.flow.bills import Bill
from trueup.report.texts import Texts
from trueup.report.view import Call, View, render, repairs_in
from trueup.store import shelf
from trueup.store.address import Unreachable
from trueup.store.protocol import Store
from trueup.store.recording import Exchange, Recording


def report_recordings(store: Store) -> str:
    with shelf.store_errors(f"list {store}"):
        keys = sorted(shelf.keys(store))
    if not keys:
        raise ConfigError(f"There are no recordings in {store}. Name the folder of cache_dir=.")
    view, damaged = View(Texts(), "recordings", os.path.basename(str(store)), len(keys)), 0
    for key in keys:
        try:
            recording = shelf.load(store, key)
        except Unreachable:
            raise
        except StoreError:
            damaged += 1
            continue
        if recording is not None:
            for exchange in recording.exchanges:
                _add(view, recording, exchange)
    if damaged:
        view.warnings.append(
            f"Left out, as they cannot be read: {damaged} of {len(keys)} recordings. "
            "`trueup cache verify` names them."
        )
    return render([view])


def _add(view: View, recording: Recording, exchange: Exchange) -> None:
    node, start = exchange.output or "text", datetime.fromisoformat(exchange.time).timestamp()
    call = Call(
        model=next((line.model for line in exchange.usage if line.model), "unknown"),
        output=exchange.output,
        usage=Bill.of(exchange.usage),
        key=recording.key,
        start=start,
        error=exchange.failure[0] if exchange.failure else "",
        repairs=repairs_in(exchange),
        request=recording.request,
        exchange=exchange,
    )
    view.nodes.setdefault(node, {})
    status, target = "failed" if call.error else "done", f"{node} {recording.key[:8]}"
    view.add_step({"node": node, "target": target, "status": status, "start": start}, [call])
