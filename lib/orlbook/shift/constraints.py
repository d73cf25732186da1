"""The best policy near the behavior policy, in closed form."""

from torch import Tensor

from orlbook._utils.errors import check_positive
from orlbook._utils.sampling import check_distributions


def tilt(behavior: Tensor, q: Tensor, *, temperature: float) -> Tensor:
    """The policy that maximizes E_pi Q - temperature KL(pi || pi_b) in every state.

        pi(a|s) = pi_b(a|s) exp(Q(s, a) / temperature) / Z(s)

    It never takes an action that pi_b does not (Peters, Muelling and Altun, 2010). As the
    temperature falls it goes from pi_b to the best action within the support of pi_b.

    Args:
        behavior: [..., A], pi_b, the policy that writes the log.
        q: [..., A] action values.
        temperature: The price of one nat of divergence from pi_b, in the units of `q`.

    Returns:
        [..., A], the probabilities pi.

    Raises:
        InputError: `temperature` is not positive, or `behavior` is not probabilities.
    """
    check_positive(temperature=temperature)
    check_distributions("behavior", behavior)
    return (behavior.log() + q / temperature).softmax(-1)
