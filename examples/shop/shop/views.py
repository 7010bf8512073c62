from django.db import transaction
from django.shortcuts import get_object_or_404, redirect
from django.template.response import TemplateResponse
from django.views.decorators.http import require_POST

from shop.workflows import refund


def orders(request):
    return TemplateResponse(request, "orders.html", {"orders": request.user.orders.all()})


@require_POST
def ask_for_refund(request, id):
    with transaction.atomic():
        order = get_object_or_404(request.user.orders, id=id, status="paid")
        order.status = "refund requested"
        order.save()
        refund.using(id=f"refund-{order.id}", by=request.user).start(order.id)
    return redirect("orders")
