"""Explains what is wrong with an answer. The labs' checks import this file, so keep it beside the notebooks."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

TOLERANCE = 1e-3  # the checks hold three decimal places


def tensors(value: Any) -> Any:
    """A copy in which each list has become a tensor. A tuple holds several values."""
    if isinstance(value, tuple):
        return tuple(map(tensors, value))
    if isinstance(value, Tensor):
        return value.detach().clone()
    return torch.tensor(value) if isinstance(value, list) else value


def parts(value: Any) -> list[Any]:
    """The tensors or numbers in `value`, however it is nested."""
    return [part for each in value for part in parts(each)] if isinstance(value, tuple | list) else [value]


def numbers(value: Any) -> list[Tensor]:
    return [torch.as_tensor(part).detach().double() for part in parts(value)]


def agree(got: list[Tensor], wanted: list[Tensor]) -> bool:
    return len(got) == len(wanted) and all(
        a.shape == b.shape and torch.allclose(a, b, rtol=1e-4, atol=TOLERANCE) for a, b in zip(got, wanted, strict=True)
    )


def shown(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"({', '.join(map(shown, value))})"
    if isinstance(value, Tensor):
        return str((value.double().round(decimals=3) if value.is_floating_point() else value).tolist())
    return getattr(value, "__name__", str(value))


def explain_error(error: Exception) -> str:
    text = f"{type(error).__name__}: {error}"
    if "NoneType" in text or "ellipsis" in text:
        return f"It uses something that is still blank. Do the earlier questions pass? ({text})"
    if isinstance(error, NameError):
        return f"It uses a name that is not defined. Check the spelling, and run the cells above. ({text})"
    if "dtype" in text or "scalar type" in text:
        return f"Two tensors hold different types. Convert Booleans and whole numbers with .float(). ({text})"
    if "return_types" in text or "tuple" in text:
        return f"A tuple is used as a tensor. `max` along an axis gives two results, and `amax` gives one. ({text})"
    if any(word in text.lower() for word in ("shape", "size", "dimension")):
        return f"Two shapes do not fit. Look for a wrong axis, or a missing or needless transpose. ({text})"
    return f"It stopped with an error. ({text})"


def diagnose(answer: Any, wanted: Any, mistakes: Mapping[str, Any]) -> str | None:
    """The likely mistake in `answer`, or None if it is right."""
    if any(part is None or part is ... for part in parts(answer)):
        return "The answer is still blank, or it has no `return`. Replace the three dots, and run its cell again."
    kinds = Tensor if isinstance(parts(wanted)[0], Tensor) else Tensor | float | int
    for part in parts(answer):
        if not isinstance(part, kinds):
            return f"It should give a tensor, but gives a value of type {type(part).__name__}."
    got, right = numbers(answer), numbers(wanted)
    if agree(got, right):
        return None
    for message, result in mistakes.items():
        if agree(got, numbers(tensors(result))):
            return message
    if len(got) != len(right):
        return f"It gives {len(got)} results, and should give {len(right)}."
    place, a, b = next((n, a, b) for n, (a, b) in enumerate(zip(got, right, strict=True), 1) if not agree([a], [b]))
    name = "The result" if len(right) == 1 else f"Result {place} of {len(right)}"
    if a.shape != b.shape:
        return f"{name} has shape {tuple(a.shape)}, not {tuple(b.shape)}. Look for a wrong axis, or a transpose."
    if not a.isfinite().all():
        return f"{name} holds NaN or infinity. Look for an exponential that overflows, or a division by zero."
    if agree([-a], [b]):
        return f"{name} has the wrong sign."
    return f"{name} has the right shape but the wrong values. Work through this example by hand."


def expect(
    function: Callable[..., Any] | None,
    inputs: Mapping[str, Any],
    wanted: Any,
    mistakes: Mapping[str, Any] | None = None,
) -> None:
    """Fail unless `function` maps `inputs` to `wanted`. `mistakes` maps advice to the wrong result that earns it."""
    if not callable(function):
        raise AssertionError("The function is not defined. Run its cell first, and keep its name.")
    given, wanted = tensors(tuple(inputs.values())), tensors(wanted)
    arguments, lines = tensors(given), [f"{name} = {shown(value)}" for name, value in zip(inputs, given, strict=True)]
    lines.append(f"Wanted: {shown(wanted)}")
    try:
        answer = function(*arguments)
    except Exception as error:
        problem = explain_error(error)
    else:
        problem = diagnose(answer, wanted, mistakes or {})
        lines.append(f"Yours:  {shown(answer)}")
        pairs = zip(parts(given), parts(arguments), strict=True)
        if any(isinstance(before, Tensor) and not before.equal(after) for before, after in pairs):
            problem = "It changes one of its arguments. Write `a = a + b` in place of `a += b`."
    if problem:
        raise AssertionError("\n".join([problem, "", *lines]))


def uniform(*shapes: tuple[int, ...]) -> list[Tensor]:
    """A tensor of each shape, with values from 0 to 1 that are the same on every call."""
    generator = torch.Generator().manual_seed(0)
    return [torch.rand(shape, generator=generator) for shape in shapes]
