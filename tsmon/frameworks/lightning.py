"""Lightning, which keeps a run in `lightning_logs/version_N`."""

from tsmon.model.framework import Dialect, FileNames, Framework, ParamNames

FRAMEWORK = Framework(
    "lightning",
    FileNames(
        arguments=("hparams.yaml",),
        checkpoint_files=(r"epoch=([0-9]{1,9})-step=([0-9]{1,15})(-v[0-9]+)?\.ckpt",),
    ),
    params=ParamNames(internal=("_instantiator", "_class_path")),
    console=Dialect(marks=r"[ \[]v_num=", rewrites=((r"v_num=[^,\]]*", ""),)),
)
