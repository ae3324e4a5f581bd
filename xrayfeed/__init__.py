"""Fresh, labelled X-ray images, streamed into a trainer.

`__init__.pyi` lists the public names. Each is loaded on first use, so that importing this is quick
and PyTorch loads only for what needs it.
"""

import pkgutil

import lazy_loader

# In a checkout, this folder is found first, and the other parts lie beside it or are installed.
__path__ = pkgutil.extend_path(__path__, __name__)
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        from xrayfeed.protocol.errors import install_hint

        raise ModuleNotFoundError(install_hint(error) or error.msg, name=error.name) from None
