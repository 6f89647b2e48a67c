"""gunicorn orders:application --bind "unix:$APP_SOCKET" --workers 2"""

import json
import os
from pathlib import Path

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path


# With Django's CSRF middleware installed, this view would need @csrf_exempt.
def save(request):
    match parse(request.body):
        case {"id": int(order_id), "quantity": int(quantity)} if quantity > 0:
            # An exception becomes a 500, which retries the message.
            Path(os.environ["ORDERS_DIR"], f"{order_id}.json").write_bytes(request.body)
            return HttpResponse(status=204)
    return HttpResponse("an order needs an id and a positive quantity", status=422)


def parse(body):
    try:
        return json.loads(body)
    except ValueError:
        return None


urlpatterns = [path("orders", save)]
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["localhost"])
application = get_wsgi_application()
