from django.contrib import admin
from django.contrib.auth.views import LoginView
from django.urls import include, path
from shop import views

urlpatterns = [
    path("", views.orders, name="orders"),
    path("orders/<int:id>/refund/", views.ask_for_refund, name="refund"),
    path("login/", LoginView.as_view(), name="login"),
    path("admin/", admin.site.urls),
    path("ops/", include("holdshort.console.urls")),
]
