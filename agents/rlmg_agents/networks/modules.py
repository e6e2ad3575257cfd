"""The torch backend: any module, on any device."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from rlmg_agents.networks.backend import Job, NetworkSpec
from rlmg_agents.networks.normalization import CLIP, MEAN, SCALE
from rlmg_envs.adapters.torch_random import seed_torch
from rlmg_envs.base.arrays import Array
from rlmg_envs.base.config import ConfigError
from rlmg_envs.base.extras import needs
from rlmg_envs.compiled.stages import Phase, Stage

with needs("train"):
    import torch

_MOMENTS = {"mean": "exp_avg", "variance": "exp_avg_sq"}


def perceptron(widths: Sequence[int]) -> torch.nn.Sequential:
    """A ReLU network whose weights are yet to be set."""
    layers: list[torch.nn.Module] = []
    for n_in, n_out in pairwise(widths):
        layers += [torch.nn.utils.skip_init(torch.nn.Linear, n_in, n_out), torch.nn.ReLU()]
    return torch.nn.Sequential(*layers[:-1])


class Recurrent(torch.nn.Module):
    """A GRU in place of the first hidden layer of a `perceptron`. Its weights are yet to be set."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.gru = torch.nn.GRUCell(widths[0], widths[1], device="meta")
        for name, layer in perceptron(widths[1:]).named_children():
            self.add_module(name, layer)

    def forward(
        self, inputs: torch.Tensor, hidden: torch.Tensor | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the outputs and the next hidden state. A ``hidden`` of None starts an episode."""
        outputs = next_hidden = self.gru(inputs, hidden)
        for layer in list(self.children())[1:]:
            outputs = layer(outputs)
        return outputs, next_hidden


def as_module(widths: Sequence[int], weights: dict[str, Array]) -> torch.nn.Module:
    module = Recurrent(widths) if "gru.weight_ih" in weights else perceptron(widths)
    module.load_state_dict(
        {name: torch.tensor(array) for name, array in weights.items()}, assign=True
    )
    return module


class Standardized(torch.nn.Module):
    """``network`` with one policy's `normalization`, so that it works in the environment's units."""

    mean: torch.Tensor
    scale: torch.Tensor

    def __init__(self, network: torch.nn.Module, policy: Any, statistics: Array) -> None:
        super().__init__()
        self.network, self.is_one_hot = network, bool(policy["first_column"])
        self.register_buffer("mean", torch.tensor(statistics[MEAN]))
        self.register_buffer("scale", torch.tensor(statistics[SCALE]))
        self.outputs_values = bool(policy["outputs_values"])
        self.output_offset, self.output_scale = policy[["value_offset", "value_scale"]].tolist()

    def forward(self, observations: torch.Tensor, *hidden: torch.Tensor | None) -> Any:
        if not self.is_one_hot:
            centered = observations.reshape(-1, len(self.mean)) - self.mean
            inputs = (centered * self.scale).clamp(-CLIP, CLIP)
            observations = inputs.reshape(observations.shape)
        outputs = self.network(observations.to(next(self.parameters()).dtype), *hidden)
        return self.output_offset + self.output_scale * outputs if self.outputs_values else outputs


class Module:
    """One network with its optimiser. It takes and returns NumPy rows."""

    def __init__(self, spec: NetworkSpec, has_target: bool) -> None:
        config, shape, self._n_outputs, self.seed = spec
        self._n_inputs = math.prod(shape)
        self._shape = shape if config.network else (self._n_inputs,)
        try:
            self.device = torch.empty(0, device=config.device).device
        except (RuntimeError, AssertionError) as error:
            raise ConfigError(
                f"device={config.device!r} cannot be used ({error}); try 'cpu'"
            ) from None
        with self.own_randomness(self.seed):
            if config.network:
                self.live = config.network(shape, self._n_outputs).to(self.device)
            else:
                widths = config.widths(self._n_inputs, self._n_outputs)
                self.live = perceptron(widths).to(self.device)
            self.predict(np.zeros((1, self._n_inputs), np.float32))  # Lazy layers.
        if config.network:
            self._require_stateless()
        self.copies = {"weights": self.live}
        if has_target:
            self.copies["target"] = copy.deepcopy(self.live)
        self.adam = torch.optim.Adam(self.live.parameters(), config.learning_rate)

    def own_randomness(self, seed: int) -> AbstractContextManager[None]:
        """Seed initializers and dropout. On the CPU, only the low 32 bits of ``seed`` count."""
        return seed_torch(seed, self.device)

    def predict(self, rows: Array, part: str = "weights") -> Any:
        with torch.no_grad():
            module = self.live if part == "weights" else self.copies[part]
            return self._outputs(module.eval(), rows).cpu().numpy()

    @contextmanager
    def descending(self, rows: Array, longest: float | None = None) -> Iterator[Array]:
        """Yields the outputs, to be replaced by a loss's gradient in them, and takes an Adam step.

        The weights' gradient is first cut to the norm ``longest``.
        """
        outputs = self._outputs(self.live.train(), rows)
        gradients = outputs.detach().cpu().numpy().astype(np.float32, order="C")
        yield gradients
        self.adam.zero_grad()
        outputs.backward(torch.tensor(gradients, device=self.device))
        if longest:
            torch.nn.utils.clip_grad_norm_(self.live.parameters(), longest)
        self.adam.step()

    def set_learning_rate(self, rate: float) -> None:
        self.adam.param_groups[0]["lr"] = rate

    def refresh_target(self) -> None:
        self.copies["target"].load_state_dict(self.live.state_dict())

    def _require_stateless(self) -> None:
        """Refuse a module whose output for a row depends on earlier calls, or on other rows."""
        rows = np.random.default_rng(0).uniform(-1, 1, (3, self._n_inputs)).astype(np.float32)

        def predict_rows(*indices: int) -> Array:
            with self.own_randomness(self.seed):
                return np.asarray(self.predict(rows[list(indices)]))

        is_same = partial(np.allclose, rtol=1e-4, atol=1e-6, equal_nan=True)
        if not is_same(predict_rows(0), predict_rows(0)):
            fault = "keeps state between calls"
        elif not is_same(predict_rows(1, 0, 1)[1], predict_rows(2, 0, 2)[1]):
            fault = "mixes the rows of a batch, as an RNN does with a 2-D input"
        else:
            return
        raise ConfigError(
            f"the network {fault}, but it is given shuffled steps of many agents. Use "
            "PPO(recurrent=True), or frame_stack=, which gives it [batch, frame, ...] sequences"
        )

    def _outputs(self, module: torch.nn.Module, rows: Array) -> Any:
        inputs = torch.tensor(rows[:, : self._n_inputs], device=self.device)
        outputs = module(inputs.reshape(-1, *self._shape))
        if not isinstance(outputs, torch.Tensor):
            raise ConfigError(
                f"the network returned a {type(outputs).__name__}; return one tensor. For memory, "
                "use PPO(recurrent=True) or frame_stack="
            )
        if outputs.shape != (len(rows), self._n_outputs):
            raise ConfigError(
                f"the network returned shape {tuple(outputs.shape)}; it must return "
                f"[batch, output] = {(len(rows), self._n_outputs)}"
            )
        return outputs


class Modules:
    """`Networks` by autograd, one after another."""

    def __init__(self, specs: Sequence[NetworkSpec], targets: bool) -> None:
        self.modules = [Module(spec, targets) for spec in specs]

    def create_predict_stage(
        self, jobs: Sequence[Job], inputs: Array, outputs: Array, clock: Array
    ) -> Stage:
        return Stage(partial(self._predict, jobs, inputs, outputs, clock), Phase.ACT, owner="torch")

    def _predict(self, jobs: Sequence[Job], inputs: Array, outputs: Array, clock: Array) -> None:
        inputs, outputs = (tensor.reshape(-1, tensor.shape[-1]) for tensor in (inputs, outputs))
        for network, rows, column in jobs:
            module = self.modules[network]
            with module.own_randomness(module.seed ^ (clock.item() + 1)):
                values = module.predict(inputs[rows])
            outputs[rows, column : column + values.shape[1]] = values

    def arrays(self, network: int) -> dict[str, Array]:
        net = self.modules[network]
        tensors: dict[str, Any] = {}
        for part, module in net.copies.items():
            tensors |= {f"{part}/{name}": value for name, value in module.state_dict().items()}
        for name, parameter in net.live.named_parameters():
            state = net.adam.state.get(parameter, {})
            for part, moment in _MOMENTS.items():
                tensors[f"{part}/{name}"] = state.get(moment, torch.zeros_like(parameter))
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}

    def restore(self, network: int, arrays: dict[str, Array], n_updates: int) -> None:
        net = self.modules[network]
        supplied = {
            name: torch.tensor(array, device=net.device)
            for name, array in (self.arrays(network) | arrays).items()
        }
        for part, module in net.copies.items():
            module.load_state_dict(
                {name: supplied[f"{part}/{name}"] for name in module.state_dict()}
            )
        for name, parameter in net.live.named_parameters():
            moments = {moment: supplied[f"{part}/{name}"] for part, moment in _MOMENTS.items()}
            net.adam.state[parameter] = {"step": torch.tensor(float(n_updates)), **moments}
