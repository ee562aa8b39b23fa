"""`account = "crm"`: a toolset whose requests carry each caller's own token."""

from collections.abc import Mapping

from tiebeam import Context, DefinitionError
from tiebeam.extension import (
    Arguments,
    Call,
    Entry,
    Extension,
    Handler,
    Invocation,
    Json,
    Stage,
    Step,
    Worker,
)
from tiebeam.toolkit import did_you_mean


class NeedsAccount(Extension):
    """Gets the caller's token before the call takes a concurrency slot or claims its idempotency key.

    Linking an account can take minutes or fail, and must use up neither.
    """

    def __init__(self, account: str) -> None:
        self._account = account

    async def ready(self, worker: Worker) -> None:
        if (name := self._account) not in (known := worker.settings.accounts):
            raise DefinitionError(
                f"A toolset has account = {name!r}, but there is no [accounts.{name}].{did_you_mean(name, known)}"
            )

    def steps(self, worker: Worker, entry: Entry) -> Mapping[Stage, Step]:
        def step(rest: Handler) -> Handler:
            async def with_token(call: Call, arguments: Arguments) -> Json:
                await Context(Invocation(worker, call, entry, arguments)).credential(self._account)
                return await rest(call, arguments)

            return with_token

        return {"concurrency": step}
