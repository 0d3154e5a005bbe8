"""The points at which the loop calls one's own code."""

from tunekit.spec.document import did_you_mean

HOOKS = ("on_epoch_start", "on_step_start", "on_gradients", "on_step_end", "on_epoch_end")


def misnamed_hook(hooks: object) -> str | None:
    """What to say of an object, or its class, with a hook that the loop would never call."""
    for name in dir(hooks):
        if name.startswith("on_") and name not in HOOKS and callable(getattr(hooks, name)):
            return f"the loop has no hook '{name}'{did_you_mean(name, HOOKS)}"
    return None


def checked_hooks(hooks: object) -> object:
    if problem := misnamed_hook(hooks):
        raise ValueError(problem)
    if not any(hasattr(hooks, name) for name in HOOKS):
        raise ValueError(f"space.hooks gave an object with none of the methods {', '.join(HOOKS)}")
    return hooks
