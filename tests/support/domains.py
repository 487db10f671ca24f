"""Cases of `support.operators` for operators outside the default domain."""

from dataclasses import dataclass

import numpy as np
from onnx import helper

from support.operators import Case, Data


@dataclass(frozen=True)
class DomainCase(Case):
    domain: str = ""

    def __str__(self):
        return self.op_type

    def build(self, form):
        model, feeds = super().build(form)
        model.graph.node[0].domain = self.domain
        model.opset_import[0].version = 22
        model.opset_import.append(helper.make_opsetid(self.domain, self.opset))
        return model, feeds


def contrib(op_type, *inputs, outputs=1, **attributes):
    return DomainCase(op_type, inputs, attributes, 1, outputs, "com.microsoft")


def ml(op_type, *inputs, opset=3, outputs=1, **attributes):
    return DomainCase(op_type, inputs, attributes, opset, outputs, "ai.onnx.ml")


def given(values, dtype=None):
    """Data with these very values."""
    array = np.array(values, dtype)
    return Data(array.astype(object) if array.dtype.kind == "U" else array)
