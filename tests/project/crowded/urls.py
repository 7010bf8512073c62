from config.urls import urlpatterns
from django.urls import include, path
from shop.views import orders

urlpatterns = [path("api/", include(([path("", orders, name="api-root")], "api"))), *urlpatterns]
