"""Keys, JWTs and certificates for NATS servers that demand them."""

import base64
import json
import os
import time


def _base64(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Key:
    """An NKey of a `USER`, an `ACCOUNT` or an `OPERATOR`."""

    def __init__(self, role="USER"):
        import nkeys

        seed = nkeys.encode_seed(os.urandom(32), getattr(nkeys, f"PREFIX_BYTE_{role}"))
        self._pair = nkeys.from_seed(seed)
        self.role = role.lower()
        self.seed = seed.decode()
        self.public = self._pair.public_key.decode()

    def issue(self, key, **claims):
        """A JWT for another key, or for itself."""
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        body = {"iat": int(time.time()), "iss": self.public, "sub": key.public, "name": key.role}
        body["nats"] = {"type": key.role, "version": 2, **claims}
        signed = ".".join(_base64(json.dumps(part).encode()) for part in (header, body))
        return f"{signed}.{_base64(self._pair.sign(signed.encode()))}"


class Operator:
    """`config` makes a server trust it. It has one account, with JetStream."""

    def __init__(self):
        operator, system, self._account = Key("OPERATOR"), Key("ACCOUNT"), Key("ACCOUNT")
        limits = dict.fromkeys(["subs", "data", "payload", "conn", "disk_storage", "streams", "consumer"], -1)
        self.config = f"""
            operator: "{operator.issue(operator)}"
            system_account: {system.public}
            resolver: MEMORY
            resolver_preload: {{
                {system.public}: "{operator.issue(system)}"
                {self._account.public}: "{operator.issue(self._account, limits=limits)}"
            }}"""

    def credentials(self):
        """The text of a new user's .creds file."""
        user = Key()
        jwt = self._account.issue(user, subs=-1, data=-1, payload=-1)
        return (
            f"-----BEGIN NATS USER JWT-----\n{jwt}\n------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed}\n------END USER NKEY SEED------\n"
        )


class Authority:
    """A certificate authority whose files are in a folder."""

    def __init__(self, folder):
        import trustme

        folder.mkdir(parents=True, exist_ok=True)
        self._ca = trustme.CA()
        self._folder = folder
        self.ca = folder / "ca.pem"
        self._ca.cert_pem.write_to_path(self.ca)

    def issue(self, name):
        """The paths of a certificate and its key."""
        leaf = self._ca.issue_cert(name)
        cert, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        leaf.cert_chain_pems[0].write_to_path(cert)
        leaf.private_key_pem.write_to_path(key)
        return cert, key

    def server_config(self, verify=False):
        cert, key = self.issue("127.0.0.1")
        files = f'cert_file: "{cert}", key_file: "{key}", ca_file: "{self.ca}"'
        return f"tls {{ {files}, verify: {json.dumps(verify)}, timeout: 30 }}"
