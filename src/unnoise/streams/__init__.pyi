from .files import load_model as load_model
from .files import save_model as save_model
from .online import OnlineFilter as OnlineFilter
from .update import Update as Update
