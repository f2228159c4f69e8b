"""The same formula and data, with another response."""

from typing import Any

from gllvmjax.ambiguity import accept_ambiguous_input
from gllvmjax.design.build import build_design
from gllvmjax.design.new_response import aligned_response
from gllvmjax.fitting.fitted import Fitted
from gllvmjax.fitting.integration import fit_model
from gllvmjax.model.build import build_model
from gllvmjax.notifications import emit_warning


def refit(fitted: Fitted, new_response: Any) -> Fitted:
    old, control = fitted.model, fitted.control
    source, given = old.design.source, aligned_response(old.design, new_response)
    with accept_ambiguous_input():
        design = build_design(
            source.formula,
            source.build_table(),
            context=source.context,
            limit_gb=control.max_memory_gb,
            in_place_of_response=lambda response: response.with_values(given),
            **source.options,
        )
    model = build_model(design, old.reml, control.max_memory_gb)
    for note in model.notes:
        if note not in old.notes:
            emit_warning(note.message)
    return fit_model(model, control, fitted.prior, fitted.integration)
