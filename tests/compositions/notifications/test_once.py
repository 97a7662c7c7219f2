"""Each trouble is posted once, whichever shard has the duty."""

import logging

from fleet.compositions.tallies import HELD_DELETIONS
from fleet.engine.partitions import CLUSTER
from fleet.engine.ratelimiter import Backoff
from fleet.notifications.controller import Notifications, Timing
from fleet.notifications.ledger import Ledger
from fleet.notifications.slack import Webhook
from support.clusters import Clusters
from support.removals import held, maps
from support.shard import EVERYTHING, shard
from support.tenant import compositions
from support.waiting import eventually
from support.waves import Waves, program
from support.webhook import TOKEN, webhook

QUICK = Timing(look=0.05, gap=0, post=60, retry=Backoff(0.05, 0.05), grace=60)


def notifying(tenant, chat, holding=EVERYTHING):
    controller = compositions(composition_namespace=tenant.namespace)
    notifications = Notifications(Webhook(chat.url), controller.options, QUICK)
    return shard(tenant.plane.cluster, controller, notifications, namespace=tenant.namespace, holding=holding)


async def test_a_halt_a_hold_and_a_loss_are_posted_once_despite_a_refusal_and_a_restart(tenant, caplog):
    caplog.set_level(logging.DEBUG, "fleet")
    home = tenant.namespace
    waves = Waves(tenant.client, tenant.synthesizer_name("app"), home, home)
    async with webhook() as chat, Clusters(tenant, (), ()) as clusters:
        chat.refusals = [(500, {})]
        async with notifying(tenant, chat):
            await waves.publish(program("v1"), rollout="1")
            await waves.compose("web", BROKEN="v2")
            await waves.all_ready()
            await waves.state("Complete")
            for name in ("first", "second"):
                await tenant.synthesizer(name, maps(10) if name == "first" else maps(20)[10:], waves=False)
                await tenant.composition(name)
                await tenant.reaches(name)

            await waves.publish(program("v2"), rollout="1")
            await eventually(lambda: chat.lines(f"• {waves.name}: generation 2 is halted"))
            await tenant.synthesizer("first", [], waves=False)
            await eventually(lambda: chat.lines(f"• {home}/first: "))
            await clusters.add("east")
            await eventually(lambda: chat.lines(f"• {clusters.name('east')}: InvalidCredentials"))

        # The duty and the compositions are now on two shards, and the test is their coordinator.
        async with (
            notifying(tenant, chat, {CLUSTER}) as posting,
            notifying(tenant, chat, EVERYTHING - {CLUSTER}) as working,
        ):
            before = await eventually(lambda: working.tallies().get(HELD_DELETIONS))
            await tenant.synthesizer("second", [], waves=False)
            hold = await held(tenant, "10 of 10", "second")
            await eventually(lambda: working.tallies()[HELD_DELETIONS] != before)
            posting.limiter.totals = {HELD_DELETIONS: working.tallies()[HELD_DELETIONS]}
            (line,) = await eventually(lambda: chat.lines(f"• {home}/second: "))
            assert hold.summary in line

    for subject in (waves.name, f"{home}/first", f"{home}/second", clusters.name("east")):
        assert len(chat.lines(f"• {subject}")) == 1, chat.messages
    assert "the answer was 500" in caplog.text and TOKEN not in caplog.text


async def test_the_ledger_forgets_only_what_has_long_been_absent(client, namespace):
    ledger = Ledger(client, namespace, memory=100)
    await ledger.load(0)
    ledger.add([b"stayed", b"ended."], 0)
    await ledger.save()
    ledger.review({b"stayed"}, 99)
    assert b"ended." in ledger
    ledger.review(set(), 101)
    ledger.add([b"newest"], 101)
    await ledger.save()

    successor = Ledger(client, namespace, memory=100)
    await successor.load(5000)
    successor.review(set(), 5001)
    assert [each in successor for each in (b"stayed", b"ended.", b"newest")] == [True, False, True]
