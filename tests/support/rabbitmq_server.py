"""A real RabbitMQ node, with a plain and a TLS port.

`rabbitmqctl` takes a second of CPU to start, and the management API's counts are seconds old. So the node
evaluates the tests' Erlang itself, on a Unix socket in a folder that only this user can enter.
"""

import shutil
import socket
import tempfile
from pathlib import Path

from tests.support.processes import Process, free_port, listening, program, started, unique

LARGEST = 1024 * 1024
_CONFIG = """\
[{{rabbit, [
  {{tcp_listeners, [{{"127.0.0.1", {port}}}]}},
  {{ssl_listeners, [{{"127.0.0.1", {tls_port}}}]}},
  {{ssl_options, [{{cacertfile, "{folder}/ca.pem"}}, {{certfile, "{folder}/server.pem"}},
                 {{verify, verify_peer}}, {{fail_if_no_peer_cert, true}}]}},
  {{auth_mechanisms, ['PLAIN', 'EXTERNAL']}},
  {{ssl_cert_login_from, common_name}},
  {{max_message_size, {largest}}},
  {{channel_tick_interval, {tick}}}]}}].
"""
_CONSOLE = """\
spawn(fun() ->
  Options = [{{ifaddr, {{local, "{path}"}}}}, {{packet, 4}}, {{active, false}}, {{backlog, 64}}],
  {{ok, Listener}} = gen_tcp:listen(0, Options),
  Answer = fun(Socket) ->
    {{ok, Text}} = gen_tcp:recv(Socket, 0),
    Result = try
      {{ok, Tokens, _}} = erl_scan:string(Text),
      {{ok, Expressions}} = erl_parse:parse_exprs(Tokens),
      io_lib:format("+~0p", [element(2, erl_eval:exprs(Expressions, []))])
    catch Class:Reason -> io_lib:format("-~0p", [{{Class, Reason}}]) end,
    gen_tcp:send(Socket, Result),
    gen_tcp:close(Socket)
  end,
  (fun Serve() ->
    {{ok, Socket}} = gen_tcp:accept(Listener), spawn(fun() -> Answer(Socket) end), Serve()
  end)()
end).
"""
# Erlang spins while it waits, unless told not to.
_QUIET = "+sbwt none +sbwtdcpu none +sbwtdio none -noinput -kernel inet_dist_use_interface {127,0,0,1}"


class ErlangError(Exception):
    pass


class RabbitMqServer(Process):
    """`start`, `kill`, `freeze`, `thaw` and `restart` keep the ports and the data. Enter it first.

    `tick` is how often, in milliseconds, a channel checks its consumer timeout.
    """

    mark = "rabbitmq"

    def __init__(self, folder, largest=LARGEST, tick=250):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.port, self.tls_port, self.largest = free_port(), free_port(), largest
        self.url = f"amqp://127.0.0.1:{self.port}"
        executable, self._epmd_port = program("rabbitmq-server"), free_port()
        self._console = Path(tempfile.mkdtemp(prefix="sc-", dir="/tmp"), "console")
        (self.folder / "rabbitmq.config").write_text(_CONFIG.format(**vars(self), tick=tick))
        (self.folder / ".erlang").write_text(_CONSOLE.format(path=self._console))
        (self.folder / "plugins").write_text("[rabbitmq_auth_mechanism_ssl].")
        self._write_certificates()
        env = {
            "HOME": self.folder,
            "PATH": f"{Path(program('erl')).parent}:/usr/bin:/bin",
            "ERL_EPMD_PORT": self._epmd_port,
            "RABBITMQ_ALLOW_INPUT": 1,  # With `-noinput`, the script becomes the server.
            "RABBITMQ_CONFIG_FILE": self.folder / "rabbitmq.config",
            "RABBITMQ_DIST_PORT": free_port(),
            "RABBITMQ_ENABLED_PLUGINS_FILE": self.folder / "plugins",
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_LOG_BASE": self.folder,
            "RABBITMQ_MNESIA_BASE": self.folder / "data",
            "RABBITMQ_NODENAME": f"{unique('test')}@localhost",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _QUIET,
        }
        env = {name: str(value) for name, value in env.items()}
        super().__init__([executable], self.folder / "rabbitmq.log", self._is_serving, env)

    def _write_certificates(self):
        import trustme

        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        for name, host in ("server", "127.0.0.1"), ("client", "client.test"):
            issued = authority.issue_cert(host, common_name=name)
            issued.private_key_and_cert_chain_pem.write_to_path(self.folder / f"{name}.pem")

    def _is_serving(self):
        return listening(self.tls_port) and self.evaluate("rabbit:is_running()") == "true"

    def __enter__(self):
        """Left to the node, epmd would listen everywhere and outlive the test."""
        command = [program("epmd"), "-address", "127.0.0.1", "-port", self._epmd_port]
        self._admin = Process(command, self.folder / "epmd.log", lambda: listening(self._epmd_port)).start()
        return started(self)

    def __exit__(self, *_):
        self.kill()
        self._admin.kill()
        shutil.rmtree(self._console.parent)

    def start(self):
        self._console.unlink(missing_ok=True)
        return super().start()

    def restart(self):
        self.kill()
        return self.start()

    def wire(self, vhost="/", timeout=60):
        from tests.support.amqp_wire import Wire

        return Wire(self.port, vhost, timeout)

    def evaluate(self, erlang):
        """The value, as Erlang prints it."""
        with socket.socket(socket.AF_UNIX) as console:
            console.settimeout(120)
            console.connect(str(self._console))
            console.sendall(len(text := f"{erlang}.".encode()).to_bytes(4) + text)
            answer = b"".join(iter(lambda: console.recv(65536), b""))[4:].decode()
        if not answer.startswith("+"):
            raise ErlangError(answer)
        return answer[1:]

    def depth(self, queue, vhost="/"):
        """Messages that are ready or unacknowledged."""
        return int(
            self.evaluate(f"""
                {{ok, Q}} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"{vhost}">>, queue, <<"{queue}">>)),
                case amqqueue:get_pid(Q) of
                  Pid when is_pid(Pid) -> [{{messages, N}}] = rabbit_amqqueue:info(Q, [messages]), N;
                  Member ->
                    {{ok, {{_, M}}, _}} = ra:leader_query(Member, fun rabbit_fifo:query_messages_total/1), M
                end""")
        )

    def add_user(self, name=None, password="open-sesame", vhost="/", write=".*", read=".*"):
        """One that may configure nothing. Gives its URL."""
        name = name or unique("user")
        self.evaluate(f"""
            ok = rabbit_auth_backend_internal:add_user(<<"{name}">>, <<"{password}">>, <<"tests">>),
            ok = rabbit_auth_backend_internal:set_permissions(
              <<"{name}">>, <<"{vhost}">>, <<"">>, <<"{write}">>, <<"{read}">>, <<"tests">>)""")
        return f"amqp://{name}:{password}@127.0.0.1:{self.port}"

    def save_queues(self):
        """Killed within a moment of a quorum queue's creation, the node forgets that it has its log."""
        self.evaluate("[ok = dets:sync(Table) || Table <- dets:all()]")

    def set_alarm(self, on):
        """As when memory runs low, for the whole node."""
        self.evaluate(f"vm_memory_monitor:set_vm_memory_high_watermark({'0.000001' if on else '0.6'})")

    def cut_connections(self, user):
        self.evaluate(f'rabbit_networking:close_all_user_connections(<<"{user}">>, "cut by a test")')
