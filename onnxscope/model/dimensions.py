"""An edit of the names that a model gives its dimensions."""

from dataclasses import dataclass

from onnxscope.model.draft import Draft


@dataclass(frozen=True)
class SeparateDimensions:
    """Give each of these dimensions a name of its own in every input, as `sequence` to `ids_sequence`."""

    names: tuple[str, ...]

    def apply(self, draft: Draft) -> None:
        for value in draft.proto.graph.input:
            dims = value.type.tensor_type.shape.dim
            for axis, dim in enumerate(dims):
                if dim.dim_param in self.names:
                    is_repeated = any(later.dim_param == dim.dim_param for later in dims[axis + 1 :])
                    dim.dim_param = f"{value.name}_{dim.dim_param}" + (f"_{axis}" if is_repeated else "")
