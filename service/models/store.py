"""Every bundle that a run has made or been given. None is deleted: `audit` needs them."""

import re
from pathlib import Path

from service.errors import UserError
from strategies.bundle import Model, load_model, save_model

MODELS_FOLDER = "models"
MODEL_ID = re.compile(r"[0-9a-f]{12}")
_SUFFIX = ".safetensors"


class ModelStore:
    def __init__(self, run_folder: Path, *, readonly: bool = False) -> None:
        self._readonly = readonly
        self._folder = run_folder / MODELS_FOLDER

    def add(self, model: Model) -> None:
        if not self._readonly:
            save_model(model, self._folder / f"{model.id}{_SUFFIX}")

    def load(self, model_id: str) -> Model:
        path = self._folder / f"{model_id}{_SUFFIX}"
        if not (MODEL_ID.fullmatch(model_id) and path.is_file()):
            raise UserError(f"There is no model {model_id!r} in {self._folder}.")
        model = load_model(path)
        if model.id != model_id:
            raise UserError(f"{path} holds another model, {model.id}. Restore it from a backup.")
        return model
