"""librdkafka's own small cluster, which speaks Kafka's protocol on loopback."""

import json

import confluent_kafka


class KafkaCluster:
    def __init__(self):
        self._owner = confluent_kafka.Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._owner.list_topics(timeout=10).brokers.values()
        self._address = f"{broker.host}:{broker.port}"
        self.url = f"kafka://{self._address}"

    def events(self, topic):
        """The event type of every notification that the topic holds."""
        consumer = confluent_kafka.Consumer({"bootstrap.servers": self._address, "group.id": "test"})
        try:
            numbers = consumer.list_topics(topic, timeout=10).topics[topic].partitions
            parts = [confluent_kafka.TopicPartition(topic, number, 0) for number in numbers]
            count = sum(consumer.get_watermark_offsets(part, timeout=10)[1] for part in parts)
            consumer.assign(parts)
            messages = consumer.consume(count, timeout=10) if count else []
        finally:
            consumer.close()
        return [json.loads(json.loads(each.value())["oslo.message"])["event_type"] for each in messages]
