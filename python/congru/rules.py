"""How the servers update a parameter. The arguments and their defaults are those of torch.optim."""

import abc
import dataclasses

from congru import _core


class Rule(abc.ABC):
    """The base of all rules."""

    lr: float

    @abc.abstractmethod
    def for_the_store(self) -> _core.Rule:
        """The same rule, as the C++ store takes it."""


@dataclasses.dataclass
class SGD(Rule):
    """As torch.optim.SGD."""

    lr: float = 1e-3
    momentum: float = 0
    dampening: float = 0
    weight_decay: float = 0
    nesterov: bool = False
    maximize: bool = False

    def for_the_store(self) -> _core.Rule:
        return _core.Rule(
            _core.Kind.SGD,
            self.lr,
            self.momentum,
            self.weight_decay,
            self.dampening,
            self.nesterov,
            maximize=self.maximize,
        )


@dataclasses.dataclass
class Adam(Rule):
    """As torch.optim.Adam. With a weight decay, `decoupled_weight_decay` must say which kind is meant."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0
    amsgrad: bool = False
    maximize: bool = False
    decoupled_weight_decay: bool | None = None

    def for_the_store(self) -> _core.Rule:
        if self.amsgrad:
            raise ValueError("amsgrad is not supported, since the servers keep two moments and it needs three")
        if self.weight_decay and self.decoupled_weight_decay is None:
            raise ValueError(
                "congru.Adam must be told which weight decay you mean; use congru.AdamW, "
                "or pass decoupled_weight_decay=False for that of torch.optim.Adam"
            )
        return _core.Rule(
            _core.Kind.ADAM,
            self.lr,
            weight_decay=self.weight_decay,
            beta1=self.betas[0],
            beta2=self.betas[1],
            epsilon=self.eps,
            maximize=self.maximize,
            decoupled=self.decoupled_weight_decay is not False,
        )


@dataclasses.dataclass
class AdamW(Adam):
    """As torch.optim.AdamW."""

    weight_decay: float = 1e-2
    decoupled_weight_decay: bool | None = True


@dataclasses.dataclass
class Adagrad(Rule):
    """As torch.optim.Adagrad."""

    lr: float = 1e-2
    lr_decay: float = 0
    weight_decay: float = 0
    initial_accumulator_value: float = 0
    eps: float = 1e-10
    maximize: bool = False

    def for_the_store(self) -> _core.Rule:
        return _core.Rule(
            _core.Kind.ROW_WISE_ADAGRAD if isinstance(self, RowWiseAdagrad) else _core.Kind.ADAGRAD,
            self.lr,
            weight_decay=self.weight_decay,
            epsilon=self.eps,
            rate_decay=self.lr_decay,
            initial_accumulator=self.initial_accumulator_value,
            maximize=self.maximize,
        )


class RowWiseAdagrad(Adagrad):
    """Adagrad with one float of state for each row: the sum of the means of its gradients' squares."""


@dataclasses.dataclass
class Adadelta(Rule):
    """As torch.optim.Adadelta."""

    lr: float = 1.0
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float = 0
    maximize: bool = False

    def for_the_store(self) -> _core.Rule:
        return _core.Rule(
            _core.Kind.ADADELTA,
            self.lr,
            weight_decay=self.weight_decay,
            beta1=self.rho,
            epsilon=self.eps,
            maximize=self.maximize,
        )


class Add(Rule):
    """Adds the sum of a step's pushes to the values."""

    lr = 1.0

    def for_the_store(self) -> _core.Rule:
        return _core.Rule(_core.Kind.ADD, self.lr)


class Assign(Rule):
    """Puts the sum of a step's pushes in the place of the values."""

    lr = 1.0

    def for_the_store(self) -> _core.Rule:
        return _core.Rule(_core.Kind.ASSIGN, self.lr)
