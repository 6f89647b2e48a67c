"""Asks the server what this user may publish to, so that `doctor` needn't try."""

from sidecar.connectors.nats import api
from sidecar.connectors.nats.connection import Connection, NoResponders
from sidecar.connectors.nats.subjects import overlaps_any
from sidecar.ports import Denied, Finding, Unavailable

_USER_INFO = "$SYS.REQ.USER.INFO"


async def missing_permissions(connection: Connection, needs: dict[str, list[str]]) -> list[Finding]:
    """`needs` maps what the sidecar does to subjects, of which it must be allowed one."""
    try:
        answer = api.read_answer(await connection.ask(_USER_INFO.encode()), "ask for the user's permissions")
    except Denied:
        return [
            Finding("warn", "can't check this user's permissions", f"allow it to publish to `{_USER_INFO}`")
        ]
    except NoResponders:  # Before NATS 2.10, or with no system account.
        return []
    except Unavailable as error:
        return [Finding("warn", f"can't check this user's permissions: {error}", "check them by hand")]
    rules = ((answer.get("data") or {}).get("permissions") or {}).get("publish") or {}
    allowed, denied = rules.get("allow") or [">"], rules.get("deny") or []
    return [
        Finding("fail", f"this user may not {action}", f"allow it to publish to `{subjects[0]}`")
        for action, subjects in needs.items()
        if not any(overlaps_any(one, allowed) and not overlaps_any(one, denied) for one in subjects)
    ]
