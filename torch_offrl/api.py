"""The public names. Everything else in the package may change between releases."""

from torch_offrl import instances as instances
from torch_offrl.algorithms.base import Algorithm as Algorithm, fit_policy as fit_policy
from torch_offrl.algorithms.bcq import BCQ as BCQ
from torch_offrl.algorithms.cloning import Cloning as Cloning
from torch_offrl.algorithms.cql import CQL as CQL
from torch_offrl.algorithms.custom import CustomLearner as CustomLearner, External as External
from torch_offrl.algorithms.dqn import DQN as DQN
from torch_offrl.algorithms.iql import IQL as IQL
from torch_offrl.algorithms.model_based import ModelBased as ModelBased
from torch_offrl.algorithms.network_algorithm import (
    ActorCritic as ActorCritic,
    Builder as Builder,
    NetworkAlgorithm as NetworkAlgorithm,
)
from torch_offrl.algorithms.one_step import OneStep as OneStep
from torch_offrl.algorithms.rebrac import ReBRAC as ReBRAC
from torch_offrl.algorithms.rules import Preference as Preference, Rule as Rule
from torch_offrl.algorithms.sac_n import SACN as SACN
from torch_offrl.algorithms.spibb import SPIBB as SPIBB
from torch_offrl.algorithms.td3_bc import TD3BC as TD3BC
from torch_offrl.algorithms.trainer import Networks as Networks
from torch_offrl.analysis.statistics import summarize as summarize
from torch_offrl.applied.evaluation import Evaluation as Evaluation, evaluate as evaluate
from torch_offrl.applied.exchange import Score as Score, score as score, write_log as write_log
from torch_offrl.applied.fitting import fit as fit
from torch_offrl.applied.given import Given as Given
from torch_offrl.applied.inspection import inspect_log as inspect_log
from torch_offrl.applied.policy import Policy as Policy, load_policy as load_policy
from torch_offrl.applied.rollouts import rollout as rollout
from torch_offrl.applied.verdict import Verdict as Verdict
from torch_offrl.benchmark.job import Data as Data, Job as Job
from torch_offrl.benchmark.runner import diagnose as diagnose, run as run, sample as sample
from torch_offrl.data.dataset import Dataset as Dataset
from torch_offrl.data.minibatches import Batch as Batch
from torch_offrl.errors import DivergenceWarning as DivergenceWarning, InputError as InputError
from torch_offrl.instances.file import CustomInstance as CustomInstance
from torch_offrl.instances.on_grid import GridInstance as GridInstance
from torch_offrl.interactive.adaptive import Adaptive as Adaptive
from torch_offrl.interactive.lspi import LSPI as LSPI
from torch_offrl.learners.estimating import Estimator as Estimator
from torch_offrl.learners.fitted import (
    Linear as Linear,
    Tabular as Tabular,
    ValueLearner as ValueLearner,
)
from torch_offrl.learners.neural import Neural as Neural
from torch_offrl.learners.shrunk_linear import ShrunkLinear as ShrunkLinear
from torch_offrl.mdp.solver import policy_value as policy_value
from torch_offrl.models.base import Coverage as Coverage, Members as Members, QModel as QModel
from torch_offrl.penalties.auto import Auto as Auto
from torch_offrl.penalties.base import WeightedPenalty as WeightedPenalty
from torch_offrl.penalties.bernstein import Bernstein as Bernstein
from torch_offrl.penalties.elliptical import Elliptical as Elliptical
from torch_offrl.penalties.ensemble import Ensemble as Ensemble
from torch_offrl.penalties.none import NoPenalty as NoPenalty
from torch_offrl.penalties.shrinkage import Shrinkage as Shrinkage
from torch_offrl.penalties.sum import Sum as Sum
from torch_offrl.penalties.support import Support as Support
from torch_offrl.problem import Problem as Problem
from torch_offrl.sampling.behaviors import (
    CustomBehavior as CustomBehavior,
    EpsilonOptimal as EpsilonOptimal,
    Habit as Habit,
    Native as Native,
    Softmax as Softmax,
    Uniform as Uniform,
)
from torch_offrl.sampling.mixed import Mixed as Mixed
from torch_offrl.sampling.trained import Trained as Trained
