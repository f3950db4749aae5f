"""Lightning, which keeps a run in `lightning_logs/version_N`."""

from tsmon.model.framework import Dialect, FileNames, Framework, ParamNames

FRAMEWORK = Framework(
    "lightning",
    FileNames(
        arguments=("hparams.yaml",),
        checkpoint_files=(r"[^/]*\.ckpt",),
        numbered_files=(
            r"(?=(?:(?:.*[^a-z_]|.*[0-9]_)?epoch=([0-9]{1,9})(?!\.?[0-9]))?)"
            r"(?:.*[^a-z_]|.*[0-9]_)?step=([0-9]{1,15})(?!\.?[0-9])"  # not a metric such as `loss_step`
            r".*?(-v[0-9]+)?\.ckpt",
        ),
    ),
    params=ParamNames(internal=("_instantiator", "_class_path")),
    console=Dialect(marks=r"[ \[]v_num=", rewrites=((r"v_num=[^,\]]*", ""),)),
)
