"""The other end of the node's topics: `peer.py rclpy` is real ROS 2, and `peer.py dds` is not.

rclpy's wheels lack tf2_msgs and vision_msgs, so those topics go through the second. Commands come
as lines of JSON on standard input. Their replies and the messages heard go to standard output.
"""

import json
import sys
import threading
import time
from importlib import import_module

PRINTING = threading.Lock()


def emit(topic, value):
    with PRINTING:
        print(json.dumps([topic, value]), flush=True)


class Rclpy:
    def __init__(self):
        import rclpy
        from rclpy import qos, serialization

        rclpy.init()
        self.node, self.publishers = rclpy.create_node("peer"), {}
        self.qos, self.cdr = qos, serialization
        threading.Thread(target=rclpy.spin, args=[self.node], daemon=True).start()

    def advertise(self, topic, type, reliable=True):
        qos = 10 if reliable else self.qos.qos_profile_sensor_data
        self.publishers[topic] = self.node.create_publisher(self._class(type), topic, qos)

    def close(self, topic):
        self.node.destroy_publisher(self.publishers.pop(topic))

    def is_heard(self, topic):
        return self.publishers[topic].get_subscription_count() > 0

    def publish(self, topic, data, raw=False):
        publisher, data = self.publishers[topic], bytes.fromhex(data)
        publisher.publish(data if raw else self.cdr.deserialize_message(data, publisher.msg_type))

    def subscribe(self, topic, type):
        def heard(message):
            emit(topic, self.cdr.serialize_message(message).hex())

        self.node.create_subscription(self._class(type), topic, heard, 100)

    def nodes(self):
        return self.node.get_node_names_and_namespaces()

    def type_hashes(self, topic):
        ends = self.node.get_publishers_info_by_topic(topic)
        ends += self.node.get_subscriptions_info_by_topic(topic)
        return [str(end.topic_type_hash) for end in ends]

    def _class(self, type):
        package, _, name = type.split("/")
        return getattr(import_module(f"{package}.msg"), name)


class Dds:
    def __init__(self):
        from pointdet.live import dds

        self.dds, self.topics, self.writers = dds, set(), {}
        self.participant = dds.Participant(
            dds.RosArguments("bridge"),
            lambda topic, _: topic in self.topics,
            lambda message: emit(message.topic, message.data.hex()),
        ).__enter__()

    def advertise(self, topic, type, reliable=True):
        offer = self.dds.Offer(topic, type, reliable, latched=topic.endswith("static"))
        self.writers[topic] = self.participant._endpoint(self.dds.DataWriter, offer, 100)

    def is_heard(self, topic):
        return self.writers[topic].get_publication_matched_status().current_count > 0

    def publish(self, topic, data, raw=False):
        sample = self.writers[topic].data_type()
        sample.data = bytes.fromhex(data)
        self.writers[topic].write(sample)

    def flush(self, topic):
        self.writers[topic].wait_for_acks(30 * 10**9)
        time.sleep(0.2)

    def subscribe(self, topic, type):
        self.topics.add(topic)


if __name__ == "__main__":
    peer = Rclpy() if sys.argv[1] == "rclpy" else Dds()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        emit("reply", getattr(peer, name)(*arguments))
