"""From what a provider says about a person to their scopes here."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from tiebeam.auth import strings
from tiebeam.auth.tables import Role, checked_table
from tiebeam.caller import ROLES_CLAIM, Caller, checked_scopes
from tiebeam.errors import DefinitionError, did_you_mean, quoted
from tiebeam.protocol.wire import Json

_KINDS = ("group", "email", "domain", "org", "id")
_DOMAIN = r"[\w-]+(\.[\w-]+)*"
_FORMS = {"domain": _DOMAIN, "email": rf"[^\s,;:<>@]+@{_DOMAIN}"}
_ZITADEL_ROLES = "urn:zitadel:iam:org:project:roles"


class Roles:
    def __init__(self, tables: Mapping[str, Any] | None) -> None:
        self._roles: dict[str, tuple[frozenset[str], frozenset[str]]] = {}
        for name, table in (tables or {}).items():
            role = checked_table(f"roles.{name}", table, Role)
            members = frozenset(_checked_member(name, member) for member in role.members)
            self._roles[name] = (members, checked_scopes(role.scopes))
        self.scopes = frozenset(scope for _, scopes in self._roles.values() for scope in scopes)

    def __bool__(self) -> bool:
        return bool(self._roles)

    def named(self, kind: str) -> list[str]:
        """The names that roles give for one kind of member, such as "group"."""
        everyone = {member for members, _ in self._roles.values() for member in members}
        return sorted(member.partition(":")[2] for member in everyone if member.startswith(f"{kind}:"))

    def caller(self, id: str, claims: Json, belongs: set[str]) -> Caller:
        """A caller with the scopes of each role that names one of its memberships."""
        held = {name: scopes for name, (members, scopes) in self._roles.items() if members & belongs}
        return Caller(id, frozenset().union(*held.values()), {**claims, ROLES_CLAIM: sorted(held)})


def _checked_member(role: str, member: str) -> str:
    kind, _, name = (part.strip() for part in member.partition(":"))
    if member == "*":
        return member
    if kind not in _KINDS or not name:
        raise DefinitionError(
            f"roles.{role} has the member {quoted(member)}. Write group:NAME, email:ADDRESS, domain:NAME, "
            f"org:NAME, id:ID or *.{did_you_mean(kind, _KINDS)}"
        )
    name = name.removeprefix("@") if kind in ("domain", "org") else name
    if "*" in name or (kind == "email" and not re.fullmatch(r".+@[^@]+", name)):
        raise DefinitionError(
            f"roles.{role} has the member {quoted(member)}, but names match whole. For everyone at a "
            "domain, write domain:example.com."
        )
    if kind in _FORMS and not re.fullmatch(_FORMS[kind], name):
        raise DefinitionError(
            f"roles.{role} has the member {quoted(member)}, which would name nobody. Give each {kind} bare and "
            "by itself, as in domain:example.com or email:cfo@example.com."
        )
    return f"{kind}:{name if kind in ('group', 'id') else _lower(name)}"


def memberships(id: str, subject: str, claims: Json, own_clients: Collection[str] = ()) -> set[str]:
    """Every entry of a role's `members` that would match this person, such as `group:finance`."""
    groups = {name for claim in ("groups", "cognito:groups", "roles") for name in strings(claims.get(claim))}
    groups |= _names(claims.get(_ZITADEL_ROLES)) | _keycloak_roles(claims.get("realm_access"))
    for client, access in _table(claims.get("resource_access")).items():
        roles = _keycloak_roles(access)
        groups |= {f"{client}:{role}" for role in roles} | (roles if client in own_clients else set())
    groups |= {group.removeprefix("/") for group in groups}  # Keycloak gives a group's path.

    is_verified = claims.get("email_verified") in (True, "true")
    emails = strings(claims.get("verified_emails")) | strings(is_verified and claims.get("email"))
    orgs = {name for claim in ("hd", "tid", "org_id") for name in strings(claims.get(claim))}
    found = {
        "id": {id, subject},
        "group": groups,
        "email": set(map(_lower, emails)),
        "domain": {_lower(email.rpartition("@")[2]) for email in emails if "@" in email},
        "org": set(map(_lower, orgs | _names(claims.get("organization")))),
    }
    return {"*", *(f"{kind}:{name}" for kind, names in found.items() for name in names)}


def _table(claim: object) -> Json:
    return claim if isinstance(claim, dict) else {}


def _names(claim: object) -> set[str]:
    """The names in a list or a table. A lone text is left out: it may be a field that users fill in themselves."""
    return strings(list(claim)) if isinstance(claim, list | dict) else set()


def _keycloak_roles(access: object) -> set[str]:
    return strings(_table(access).get("roles"))


def _lower(name: str) -> str:
    """ASCII letters only: the Kelvin sign would become a k, and so pass for another's address."""
    return name.encode(errors="replace").lower().decode()
