from .chains.markov import Markov as Markov
from .core.constraints import fixed as fixed
from .core.constraints import shared as shared
from .core.errors import DataError as DataError
from .core.errors import FitWarning as FitWarning
from .core.errors import ModelError as ModelError
from .core.sequences import Sequences as Sequences
from .emissions.categorical import Categorical as Categorical
from .emissions.custom import Custom as Custom
from .emissions.multinormal import MultiNormal as MultiNormal
from .emissions.normal import Normal as Normal
from .emissions.poisson import Poisson as Poisson
from .emissions.scalar import Scalar as Scalar
from .learn.fit import Fit as Fit
from .learn.fit import fit as fit
from .models.hmm import HMM as HMM

__version__: str
from .core.formula import Formula as Formula
from .core.priors import prior as prior
from .emissions.autoregression import Autoregression as Autoregression
from .emissions.autoregression import VectorAutoregression as VectorAutoregression
from .emissions.words import Words as Words
from .files.models import load as load
from .files.models import save as save
from .learn.estimate import Estimate as Estimate
from .core.formula import Formula as Formula
from .chains.higher_order import HigherOrder as HigherOrder
