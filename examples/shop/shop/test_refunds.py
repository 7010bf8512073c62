from shop.models import User


def test_a_refund_waits_for_approval(holdshort, client, mailoutbox):
    bob = User.objects.create(email="bob@example.com")
    order = bob.orders.create(total="19.90")
    client.force_login(bob)
    client.post(f"/orders/{order.id}/refund/")

    holdshort.work()
    gate = holdshort.run(f"refund-{order.id}").gate
    assert gate.title == f"Refund 19.90 on order {order.id}"
    gate.approve()

    order.refresh_from_db()
    assert (order.status, len(mailoutbox)) == ("refunded", 1)
