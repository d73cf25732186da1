"""The one log type, and its readers."""

from orlbook.logs._cells import GAPS as GAPS
from orlbook.logs._conform import actions_in as actions_in, conform as conform
from orlbook.logs._keys import keys as keys
from orlbook.logs._labels import (
    FLAGS as FLAGS,
    plain as plain,
    positions as positions,
    spelled as spelled,
    spellings as spellings,
)
from orlbook.logs._layout import Block as Block
from orlbook.logs._log import Log
from orlbook.logs._masks import (
    Mask,
    governed as governed,
    mask_flags as mask_flags,
    permitted as permitted,
)
from orlbook.logs._minari import metadata_in as metadata_in
from orlbook.logs._misread import check_loaded as check_loaded
from orlbook.logs._nested import action_names as action_names, in_order as in_order
from orlbook.logs._read import LogLike as LogLike, read_log
from orlbook.logs._schema import Schema as Schema
from orlbook.logs._space import (
    Column,
    Space,
    columns_from_json as columns_from_json,
    columns_to_json as columns_to_json,
    discrete_space as discrete_space,
    find_header as find_header,
    own_frame as own_frame,
)
from orlbook.logs._summary import summarize
from orlbook.logs._tabular_files import (
    from_frame as from_frame,
    read_table as read_table,
    reading as reading,
)
from orlbook.logs._transitions import (
    Estimand as Estimand,
    Transitions,
    next_masks as next_masks,
    transitions,
)

__all__ = ["Column", "Log", "Mask", "Space", "Transitions", "read_log", "summarize", "transitions"]
