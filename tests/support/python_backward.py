"""A backward pass that needs no driver, for the pretend GPU.

torch's own engine asks CUDA's driver for streams. This one calls the same nodes of the same graph,
so the gradients are torch's. It runs no hooks, and gives no second derivatives.
"""

from collections import Counter, defaultdict

import torch
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import _engine_run_backward, get_gradient_edge


def run_backward(roots, gradients, retain_graph, create_graph, inputs, *args, **options):
    """Stand in for `torch.autograd._engine_run_backward`, except where the roots are on the CPU."""
    if all(root.device.type == "cpu" for root in roots):
        arguments = roots, gradients, retain_graph, create_graph, inputs, *args
        return _engine_run_backward(*arguments, **options)
    accumulates = options["accumulate_grad"]
    if create_graph or (inputs and accumulates):
        raise NotImplementedError("the pretend GPU has only a plain `backward` and `grad`")
    asked = [get_gradient_edge(tensor) for tensor in inputs]
    edges = [get_gradient_edge(root) for root in roots]
    ready = list({edge.node for edge in edges})
    senders = _count_senders(ready)
    ready = [node for node in ready if not senders[node]]
    received = defaultdict(dict)

    def send(node, place, gradient):
        wanted = node._input_metadata[place]
        if gradient.device.type != wanted.device.type and gradient.ndim:
            raise RuntimeError(f"{node.name()} got a gradient on {gradient.device}")
        gradient = gradient.sum_to_size(wanted.shape).to(wanted.device, wanted.dtype)
        earlier = received[node].get(place)
        received[node][place] = gradient if earlier is None else earlier + gradient

    with torch.no_grad():
        for edge, gradient in zip(edges, gradients, strict=True):
            send(edge.node, edge.output_nr, gradient)
        while ready:
            node = ready.pop()
            if not (accumulates or node.next_functions):
                continue
            for (following, place), gradient in _apply(node, received[node]):
                if gradient is not None:
                    send(following, place, gradient)
                senders[following] -= 1
                if not senders[following]:
                    ready.append(following)
    return tuple(received[edge.node].get(edge.output_nr) for edge in asked)


def _count_senders(roots):
    senders, unseen = Counter(), list(roots)
    while unseen:
        for following, _ in unseen.pop().next_functions:
            if following is not None:
                if not senders[following] and following not in roots:
                    unseen.append(following)
                senders[following] += 1
    return senders


def _apply(node, received):
    """Return each edge that leaves `node`, with the gradient that goes along it."""
    edges = [edge for edge in node.next_functions if edge[0] is not None]
    given = [received.get(place) for place in range(len(node._input_metadata))]
    if isinstance(node, BackwardCFunction):
        given = [
            torch.zeros(like.shape, dtype=like.dtype, device=like.device) if each is None else each
            for each, like in zip(given, node._input_metadata, strict=True)
        ]
        found, needed = node.apply(*given), node.needs_input_grad
    else:
        found, needed = node(*given), [edge[0] is not None for edge in node.next_functions]
    found = found if isinstance(found, tuple) else (found,)
    return zip(edges, [g for g, is_due in zip(found, needed, strict=False) if is_due], strict=True)
