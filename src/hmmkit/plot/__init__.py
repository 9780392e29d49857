"""Pictures of models, data and fits. Each function draws on `ax`, or on a new figure, and returns the axes.

Where a picture needs a model and data, a fit or a selection stands for both.
A state has the same colour in every picture.
"""

from hmmkit.plot.continuous import regimes, tracked
from hmmkit.plot.fan import forecast
from hmmkit.plot.fits import convergence, intervals, selection
from hmmkit.plot.lags import chapman_kolmogorov, timescales
from hmmkit.plot.laws import densities, emissions
from hmmkit.plot.misfit import residuals
from hmmkit.plot.series import decoders, probabilities, shaded, trellis
from hmmkit.plot.structure import diagram, transitions
from hmmkit.plot.style import palette

__all__ = [
    "chapman_kolmogorov",
    "convergence",
    "decoders",
    "densities",
    "diagram",
    "emissions",
    "forecast",
    "intervals",
    "palette",
    "probabilities",
    "regimes",
    "residuals",
    "selection",
    "shaded",
    "timescales",
    "tracked",
    "transitions",
    "trellis",
]
