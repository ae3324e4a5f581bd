"""Fresh, labelled X-ray images, streamed into a trainer."""

import pkgutil

# In a checkout, this folder is found first, and the other parts lie beside it or are installed.
__path__ = pkgutil.extend_path(__path__, __name__)
