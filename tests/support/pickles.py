"""Files shaped like those of `torch.save`, made without torch."""

import io
import zipfile


def torch_zip(pickled, compression=zipfile.ZIP_STORED, name="training_args/data.pkl"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        archive.writestr(name, pickled)
    return buffer.getvalue()


def pickle_of(data):
    return zipfile.ZipFile(io.BytesIO(data)).read("training_args/data.pkl")
