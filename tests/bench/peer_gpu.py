"""What PyTorch needs to be at its best on a GPU: CUDA graphs, and a GRU that really computes in bfloat16."""

import torch
from torch import nn

WARM_UP_STEPS = 2


class Bfloat16Gru(nn.GRU):
    """Float32 weights, of which each call takes a bfloat16 copy. Autocast would run cuDNN's GRU in float16."""

    def forward(self, inputs, state=None):
        weights = [weight for cell in self.all_weights for weight in cell]
        # cuDNN takes the copy as it is, if it has the order that `flatten_parameters` gave the weights.
        order = sorted(range(len(weights)), key=lambda at: weights[at].storage_offset())
        with torch.autocast(inputs.device.type, enabled=False):
            flat = torch.cat([weights[at].flatten() for at in order]).bfloat16()
            for at, copy in zip(order, flat.split([weights[at].numel() for at in order]), strict=True):
                weights[at] = copy.view_as(weights[at])
            if state is None:
                lanes = inputs.shape[0 if self.batch_first else 1]
                state = flat.new_zeros(len(self.all_weights), lanes, self.hidden_size)
            form = (self.bias, self.num_layers, self.dropout, self.training, self.bidirectional, self.batch_first)
            return torch.gru(inputs.bfloat16(), state.bfloat16(), weights, *form)


def grus_of(network):
    return [module for module in network.modules() if isinstance(module, nn.GRU)]


def use_bfloat16_grus(network):
    for gru in grus_of(network):
        gru.__class__ = Bfloat16Gru


def observe_grus(network, step):
    """Takes the step, and says in which types the GRUs computed and who ran them."""
    seen = set()

    def note(_gru, _inputs, results):
        library = "cuDNN" if "Cudnn" in results[0].grad_fn.name() else "without cuDNN"
        seen.add(f"{str(results[0].dtype).removeprefix('torch.')}, {library}")

    hooks = [gru.register_forward_hook(note) for gru in grus_of(network)]
    step()
    for hook in hooks:
        hook.remove()
    return "; ".join(sorted(seen))


class Graphs:
    """Replays `step(*batch)` from one CUDA graph for each shape among the batches."""

    def __init__(self, step, batches):
        self.graphs = {}
        stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        for batch in batches:
            if self.shape(batch) in self.graphs:
                continue
            inputs = [part.clone() for part in batch]
            # The libraries set themselves up in their first calls on a stream, which a capture forbids.
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(1 if self.graphs else WARM_UP_STEPS):
                    step(*inputs)
            torch.cuda.current_stream().wait_stream(stream)
            # They may share a pool in any order, since only the loss outlives a step, and it is read at once.
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, pool=pool, stream=stream):
                loss = step(*inputs)
            self.graphs[self.shape(batch)] = graph, inputs, loss

    @staticmethod
    def shape(batch):
        return tuple(part.shape for part in batch)

    def __call__(self, *batch):
        graph, inputs, loss = self.graphs[self.shape(batch)]
        for held, part in zip(inputs, batch, strict=True):
            held.copy_(part)
        graph.replay()
        return loss
