from .each import map_series as map_series
from .results import FailedSeriesWarning as FailedSeriesWarning
from .results import FleetResult as FleetResult
from .verbs import filter as filter
from .verbs import fit as fit
from .verbs import forecast as forecast
from .verbs import loglik as loglik
from .verbs import smooth as smooth
