"""Problems whose true values are known. Each class holds the parameters of one family."""

from torch_offrl.instances.amplifier import Amplifier, AmplifierControl
from torch_offrl.instances.amplifier_sparse import AmplifierSparse
from torch_offrl.instances.bandit import Bandit
from torch_offrl.instances.disguised import Disguised
from torch_offrl.instances.environment import FrozenLake, Gymnasium
from torch_offrl.instances.file import MDPFile
from torch_offrl.instances.garnet import Garnet
from torch_offrl.instances.generated import Generated
from torch_offrl.instances.gridworld import Gridworld
from torch_offrl.instances.icu_sepsis import IcuSepsis
from torch_offrl.instances.linear_mdp import LinearMDP
from torch_offrl.instances.lqr import LQR
from torch_offrl.instances.minimax import Minimax
from torch_offrl.instances.mountain_car import MountainCar
from torch_offrl.instances.nonlinear_bandit import NonlinearBandit
from torch_offrl.instances.pendulum import Pendulum
from torch_offrl.instances.random_tabular import RandomTabular
from torch_offrl.instances.retention import Retention
from torch_offrl.instances.unidentifiable import Unidentifiable, UnidentifiableControl

__all__ = [
    "LQR",
    "Amplifier",
    "AmplifierControl",
    "AmplifierSparse",
    "Bandit",
    "Disguised",
    "FrozenLake",
    "Garnet",
    "Generated",
    "Gridworld",
    "Gymnasium",
    "IcuSepsis",
    "LinearMDP",
    "MDPFile",
    "Minimax",
    "MountainCar",
    "NonlinearBandit",
    "Pendulum",
    "RandomTabular",
    "Retention",
    "Unidentifiable",
    "UnidentifiableControl",
]
